//! Writing a text so that a harness hands it to its model, and does not act on it first.
//!
//! Where a harness has no switch for that, its syntax is escaped, and a note tells the model how.

const AT_SIGNS: &str = "[skep: a backslash was put before each at sign below. It is no part of the \
    text, so leave it out of whatever you quote or write.]";
const MENTIONS: &str = "[skep: below, a backslash was put between a dollar or at sign and a name \
    that could load a skill. It is no part of the text, so leave it out of whatever you quote or write.]";
const NO_COMMAND: &str = "[skep: what follows is text, and no command of your harness.]";

/// Gemini CLI and Qwen Code run a command for a leading slash. They send a file for `@word` anywhere,
/// even in an e-mail address, unless a backslash stands before it.
pub(crate) fn escape_commands_and_files(text: &str) -> String {
    if text.contains('@') {
        format!("{AT_SIGNS}\n{}", text.replace('@', "\\@"))
    } else {
        escape_command(text)
    }
}

pub(crate) fn escape_command(text: &str) -> String {
    if text.trim_start().starts_with('/') { format!("{NO_COMMAND}\n{text}") } else { text.into() }
}

/// Whether each `\@` in the answer to this input is one of skep's own escapes, echoed by the model.
pub(crate) fn has_only_added_escapes(input: &str) -> bool {
    input.starts_with(AT_SIGNS) && !input.contains(r"\\@")
}

/// Codex loads a skill for `$name`, and a skill or a plugin for the links `[$any](place)` and
/// `[@any](place)`. Other dollar signs, as in a shell script, stay as they are.
pub(crate) fn escape_mentions(text: &str, is_skill: impl Fn(&str) -> bool) -> String {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "_-:".contains(letter);
    let (mut escaped, mut copied) = (String::new(), 0);
    for (at, sign) in text.match_indices(['$', '@']) {
        let rest = &text[at + 1..];
        let (name, after) = rest.split_at(rest.len() - rest.trim_start_matches(is_in_name).len());
        let is_link = text[..at].ends_with('[')
            && after.strip_prefix(']').is_some_and(|target| target.trim_start().starts_with('('));
        if !name.is_empty() && (is_link || (sign == "$" && is_skill(name))) {
            escaped += &text[copied..=at];
            escaped.push('\\');
            copied = at + 1;
        }
    }
    if copied == 0 { text.into() } else { format!("{MENTIONS}\n{escaped}{}", &text[copied..]) }
}

/// A prompt as a hook is told of it, without the note about its escapes.
pub(crate) fn without_note(prompt: &str) -> &str {
    let mut notes = [AT_SIGNS, MENTIONS, NO_COMMAND].into_iter();
    notes.find_map(|note| prompt.strip_prefix(note)).map_or(prompt, str::trim_start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_at_sign_is_escaped_and_nothing_starts_with_a_slash() {
        let escaped = escape_commands_and_files(r"/run @a b@c \@d");
        assert_eq!(escaped, format!("{AT_SIGNS}\n{}", r"/run \@a b\@c \\@d"));
        assert!(!has_only_added_escapes(&escaped));
        assert!(has_only_added_escapes(&escape_commands_and_files("b@c")));
        assert_eq!(escape_commands_and_files(" /login"), format!("{NO_COMMAND}\n /login"));
        assert_eq!(escape_commands_and_files("- a/b"), "- a/b");
        assert_eq!(without_note(&escape_commands_and_files("/login")), "/login");
    }

    #[test]
    fn only_what_names_a_skill_is_escaped() {
        let escape = |text| escape_mentions(text, |name| name == "deploy");
        let script = "echo $HOME ${x} $5 $deployed a@deploy [$x] é$";
        assert_eq!(escape(script), script);
        assert_eq!(
            escape("x$deploy. [$x] (/a/SKILL.md) [@y](plugin://y)"),
            format!("{MENTIONS}\n{}", r"x$\deploy. [$\x] (/a/SKILL.md) [@\y](plugin://y)")
        );
    }
}
