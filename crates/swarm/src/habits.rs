//! What an author who knows GitHub Actions writes, and how skep spells it.

use std::sync::LazyLock;

use regex_lite::Regex;

const FIELDS: [(&str, &str); 19] = [
    ("if", "`when: ${{ … }}`"),
    ("with", "`args`"),
    ("uses", "`agent`, which names one of the file's `agents`"),
    ("run", "an agent with `command: [sh, -c, …]`, which the step names in `agent`"),
    ("shell", "an agent with `command: [sh, -c, …]`, which the step names in `agent`"),
    ("timeout-minutes", "`timeout: 10m`"),
    ("continue-on-error", "`optional: true`"),
    ("strategy", "`for_each`, whose tasks read `item`"),
    ("matrix", "`for_each`, whose tasks read `item`"),
    ("outputs", "`result` for a swarm; a step's result is `steps.NAME`"),
    ("jobs", "`steps`, which run side by side unless one reads another"),
    ("on", "`triggers`"),
    ("schedule", "`cron`, in one of the `triggers`"),
    ("env", "`env` on the agent"),
    ("working-directory", "`folder` at the top, or `[env, -C, FOLDER, …]` in a command"),
    ("runs-on", "nothing: a step runs on this machine, or on a `remote` worker"),
    ("workflow_dispatch", "`inputs`, and `skep run`"),
    ("defaults", "each field where it applies"),
    ("secrets", "`${{ secrets.NAME }}` in an agent's `env` or `headers`"),
];

/// What an expression may have outside its quotes, and what to write instead.
const SPELLINGS: [(&str, &str); 17] = [
    (r"&&", "write `and` for `&&`"),
    (r"\|\|", "write `or` for `||`, or `| default(…)` for a value that may be missing"),
    (r"!([^=]|$)", "write `not` for `!`"),
    (r"===", "write `==`"),
    (r"\bcontains\(", "write `contains(a, b)` as `b in a`"),
    (r"(?i)\bstartsWith\(", "write `startsWith(a, b)` as `a is startingwith(b)`"),
    (r"(?i)\bendsWith\(", "write `endsWith(a, b)` as `a is endingwith(b)`"),
    (r"(?i)\btoJSON\(", "write `toJSON(a)` as `a | tojson`"),
    (r"(?i)\bfromJSON\(", "write `fromJSON(a)` as `a | fromjson`"),
    (r"(^|[^|\s])\s*\b(format|join)\(", "join texts with `~`, and a list with `| join(', ')`"),
    (
        r"\b(always|success|failure|cancelled)\(",
        "a step runs when those before it have succeeded; mark one `optional`, and read `errors.NAME`",
    ),
    (r"\.\*", "write `list.*.name` as `list | map(attribute='name')`"),
    (r"(^|[^.\w])needs\.", "a step's result is `steps.NAME`"),
    (r"(^|[^.\w])matrix\.", "in a step with `for_each`, read `item`"),
    (r"(^|[^.\w])vars\.", "read `env.NAME` in an agent, or `inputs.NAME` in a step"),
    (r"(^|[^.\w])github\.", "a trigger reads `event`, and passes what steps need as `inputs`"),
    (
        r"(^|[^.\w])(runner|job)\.",
        "a command finds its run and its step in `SKEP_RUN` and `SKEP_STEP`",
    ),
];

fn pattern(expression: &str) -> Regex {
    Regex::new(expression).expect("the pattern is valid")
}

static QUOTED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*""#));
static HYPHENATED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\.([A-Za-z_]\w*(?:-[A-Za-z_]\w*)+)"));

/// What to write in the place of a field that is not known where it stands.
pub(crate) fn for_field(name: &str) -> Option<String> {
    let (_, instead) = FIELDS.iter().find(|(theirs, _)| *theirs == name)?;
    Some(format!("unknown field `{name}`; for that of GitHub Actions, write {instead}"))
}

/// Adds the right spelling to the fault of an expression, if it has one of these habits.
pub(crate) fn explain(source: &str, fault: String) -> String {
    let bare = QUOTED.replace_all(source, "''");
    let known = SPELLINGS.iter().find(|(habit, _)| pattern(habit).is_match(&bare));
    match (known, HYPHENATED.captures(&bare)) {
        (Some((_, advice)), _) => format!("cannot read `{source}`: {advice}"),
        (None, Some(found)) => {
            format!("{fault}. A hyphen subtracts, so write `{}` as `['{}']`", &found[0], &found[1])
        }
        (None, None) => fault,
    }
}

/// Whether two texts in single quotes touch. Actions reads that as a quote within one, and Jinja drops it.
pub(crate) fn has_doubled_quote(source: &str) -> bool {
    source.contains("''")
        && QUOTED
            .find_iter(source)
            .any(|text| text.as_str().ends_with('\'') && source[text.end()..].starts_with('\''))
}

#[cfg(test)]
mod tests {
    use crate::Bundle;

    fn fault(step: &str) -> Option<String> {
        let file = format!(
            "steps:\n  a: {{ value: {{ x: 1 }} }}\n  b:\n    {}\n",
            step.replace('\n', "\n    ")
        );
        Bundle::from_text("swarm.yaml", &file).err().map(|problems| problems.to_string())
    }

    #[test]
    fn a_habit_is_refused_with_the_right_spelling() {
        for (step, advice) in [
            ("value: ${{ steps.a.pull-request-url }}", "`['pull-request-url']`"),
            ("value: ${{ steps.a.x && true }}", "`and`"),
            ("value: ${{ !steps.a.x }}", "`not`"),
            ("value: ${{ contains(steps.a, 'x') }}", "`b in a`"),
            ("value: ${{ toJSON(steps.a) }}", "`a | tojson`"),
            ("value: ${{ needs.a.outputs.x }}", "`steps.NAME`"),
            ("value: ${{ 'it''s' }}", "double quotes"),
            ("value: 1\nif: true", "`when: "),
            ("value: 1\ncontinue-on-error: true", "`optional: true`"),
        ] {
            let fault = fault(step).unwrap_or_default();
            assert!(fault.contains(advice), "{step}: {fault}");
        }
    }

    #[test]
    fn what_only_looks_like_a_habit_is_left_alone() {
        for step in [
            "value: ${{ 'a && b' ~ '' }}",
            "value: ${{ steps.a.x-1 != 0 }}",
            "value: 1\nwhen: >\n  ${{ true and\n  true }}",
        ] {
            assert_eq!(fault(step), None);
        }
    }
}
