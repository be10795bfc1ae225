//! Recognises credentials in free text, by the kinds of scp/1, section 7.8.

use std::sync::OnceLock;

use regex_lite::Regex;

struct Pattern {
    kind: &'static str,
    /// Lower-case text of which a match holds at least one. Most text holds none, and then the
    /// expression is never compiled.
    hints: &'static [&'static str],
    expression: &'static str,
    compiled: OnceLock<Regex>,
}

const fn pattern(
    kind: &'static str,
    hints: &'static [&'static str],
    expression: &'static str,
) -> Pattern {
    Pattern { kind, hints, expression, compiled: OnceLock::new() }
}

static PATTERNS: [Pattern; 12] = [
    pattern("implementation token", &["kre_", "kwt_", "scp_"], r"\b(kre|kwt|scp)_[\w-]{16}"),
    pattern("relay grant", &["krt_"], r"\bkrt_[0-9a-f]{64}"),
    pattern("anthropic key", &["sk-ant-"], r"\bsk-ant-[\w-]{20}"),
    pattern("api key", &["sk-"], r"\bsk-[\w-]{32}"),
    pattern(
        "github token",
        &["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"],
        r"\b(gh[pousr]_\w{30}|github_pat_\w{40})",
    ),
    pattern("aws key", &["akia", "asia"], r"\b(AKIA|ASIA)[A-Z0-9]{16}\b"),
    pattern("private key", &["-----begin"], r"-----BEGIN [A-Z ]*PRIVATE KEY-----"),
    pattern("jwt", &["eyj"], r"\beyJ[\w-]+\.eyJ[\w-]+\.[\w-]+"),
    pattern("slack token", &["xox"], r"\bxox[abprs]-[\w-]{20}"),
    pattern("bearer token", &["bearer "], r"(?i)\bbearer [\w.~+/=-]{16}"),
    pattern(
        "aws secret",
        &["aws_secret_"],
        r#"(?i)aws_secret_(access_)?key["']?\s*[:=]\s*["']?[\w/+]{40}"#,
    ),
    pattern(
        "assigned secret",
        &["api_key", "token", "secret", "passw", "credential"],
        r#"(?i)(?:api_key|token|secret|password|passwd|credentials?)["']?\s*[:=]\s*["']?(?<value>[\w+/=~-]{20,})"#,
    ),
];

/// The kind of the first credential pattern that `text` matches.
pub fn find_credential(text: &str) -> Option<&'static str> {
    let lower = text.to_ascii_lowercase();
    let looks_random = |value: &str| {
        value.bytes().any(|b| b.is_ascii_digit()) && value.bytes().any(|b| b.is_ascii_alphabetic())
    };
    PATTERNS
        .iter()
        .filter(|pattern| pattern.hints.iter().any(|hint| lower.contains(hint)))
        .find(|pattern| {
            let compile = || Regex::new(pattern.expression).expect("the patterns are valid");
            let mut matches = pattern.compiled.get_or_init(compile).captures_iter(text);
            matches.any(|found| found.name("value").is_none_or(|v| looks_random(v.as_str())))
        })
        .map(|pattern| pattern.kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_recognised() {
        let tail = "a1".repeat(32);
        let samples = [
            ("implementation token", format!("scp_d_{tail}")),
            ("relay grant", format!("krt_{tail}")),
            ("anthropic key", format!("sk-ant-{tail}")),
            ("api key", format!("key is sk-proj-{tail}")),
            ("github token", format!("ghp_{tail}")),
            ("aws key", format!("AKIA{}", "A1".repeat(8))),
            ("private key", format!("-----BEGIN RSA {} KEY-----", "PRIVATE")),
            ("jwt", format!("eyJ{tail}.eyJ{tail}.{tail}")),
            ("slack token", format!("xoxb-{tail}")),
            ("bearer token", format!("Authorization: Bearer {tail}")),
            ("aws secret", format!("aws_secret_access_key={tail}")),
            ("assigned secret", format!("DB_PASSWORD: {tail}")),
        ];
        for (kind, text) in samples {
            assert_eq!(find_credential(&text), Some(kind), "{text}");
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        for text in [
            "task-a-very-long-name-that-goes-on-and-on-and-on",
            "Bearer ${{ secrets.A_LONG_VARIABLE_NAME }}",
            "token: the-quick-brown-fox-jumps-over",
            "Flights to Asia",
        ] {
            assert_eq!(find_credential(text), None, "{text}");
        }
    }
}
