//! A harness that runs one task without a person: its command line, and what it may do.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skep_workspace::replace_file;

use crate::install::{self, Site};
use crate::{Harness, Launch, NO_EDITS_VARIABLE, OFF_VARIABLE};

/// What a worker may do, besides using skep's own tools.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PermissionMode {
    /// What the user's settings allow.
    Configured,
    /// It has to ask before it writes, and nobody is there to say yes. Its user's own rules hold.
    Careful,
    /// It may also edit the files in its folder.
    Edits,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Worker {
    /// A harness's name, or a path that ends in it.
    program: String,
    flags: Vec<String>,
    #[serde(rename = "latitude")]
    permission_mode: PermissionMode,
}

impl Launch {
    fn headless(harness: &Harness, program: &str) -> Self {
        let mut launch = Self::plain(vec![program.into()]);
        launch.add(harness.headless.words);
        launch
    }
}

fn harness_of(program: &str) -> Option<&'static Harness> {
    Harness::named(program.rsplit('/').next()?)
}

/// skep does not know which of a harness's flags take a value. So the task is a word that no flag
/// stands before, or else the only one with a space in it.
fn find_task(words: &[String]) -> Option<usize> {
    let is_flag = |at: usize| {
        let name = words[at].split('=').next().unwrap_or_default();
        name.starts_with('-') && !name.contains(char::is_whitespace)
    };
    let is_free = |at: usize| at == 0 || !is_flag(at - 1) || words[at - 1].contains('=');
    let candidates = Vec::from_iter((0..words.len()).filter(|at| !is_flag(*at)));
    let has_space = |at: &&usize| words[**at].contains(char::is_whitespace);
    let (free, spaced) =
        (candidates.iter().filter(|at| is_free(**at)), candidates.iter().filter(has_space));
    let choices =
        [Vec::from_iter(free.clone().filter(has_space)), free.collect(), spaced.collect()];
    match choices.into_iter().find(|chosen| !chosen.is_empty())?[..] {
        [only] => Some(*only),
        _ => None,
    }
}

/// The words without any of `flags`, each of which has a value.
fn without(words: &[String], flags: &[&str]) -> Vec<String> {
    let (mut rest, mut kept) = (words.iter(), Vec::new());
    while let Some(word) = rest.next() {
        match word.split_once('=') {
            Some((flag, _)) if flags.contains(&flag) => {}
            None if flags.contains(&word.as_str()) => drop(rest.next()),
            _ => kept.push(word.clone()),
        }
    }
    kept
}

impl Harness {
    /// The standard input by which a launch in `folder` gives its model this text, as text. It may
    /// block, to ask the program what it would evaluate.
    pub fn input(&self, launch: &Launch, folder: &Path, text: &str) -> String {
        (self.headless.write)(text, &launch.argv[0], folder)
    }

    /// Has it answer as a model would, off the relay.
    pub fn as_model(&self, model: Option<&str>) -> Launch {
        let mut launch = Launch::headless(self, self.name);
        launch.add(self.headless.plain);
        launch.argv.extend(model.map(|name| format!("--model={name}")));
        launch.variables.push((OFF_VARIABLE.into(), "1".into()));
        launch
    }
}

impl Worker {
    pub fn new(harness: &Harness, model: Option<&str>, permission_mode: PermissionMode) -> Self {
        let flags = Vec::from_iter(model.map(|name| format!("--model={name}")));
        Self { program: harness.name.into(), flags, permission_mode }
    }

    /// Reads a user's command line, if it starts a harness. With `has_task`, the task is one of
    /// its words, and is returned too.
    pub fn read(
        argv: &[String],
        has_task: bool,
        permission_mode: PermissionMode,
    ) -> Option<(Self, Option<String>)> {
        let (program, rest) = argv.split_first()?;
        let signs = harness_of(program)?.headless.signs;
        // A subcommand counts only where it stands first, and a flag anywhere.
        let is_sign = |at, word: &str| signs.contains(&word) && (at == 0 || word.starts_with('-'));
        let kept = rest.iter().enumerate().filter(|(at, word)| !is_sign(*at, word));
        let mut flags = Vec::from_iter(kept.map(|(_, word)| word.clone()));
        let task = find_task(&flags).filter(|_| has_task).map(|at| flags.remove(at));
        Some((Self { program: program.clone(), flags, permission_mode }, task))
    }

    pub fn harness(&self) -> io::Result<&'static Harness> {
        harness_of(&self.program)
            .ok_or_else(|| io::Error::other(format!("`{}` is no harness", self.program)))
    }

    pub fn may_edit(&self) -> bool {
        self.permission_mode == PermissionMode::Edits
    }

    /// How to start it, or to go on with its `session`. If skep is not installed in the harness, it
    /// is lent for this launch, with files under `state`.
    pub fn launch(&self, state: &Path, session: Option<&str>) -> io::Result<Launch> {
        let (harness, edits) = (self.harness()?, self.may_edit());
        let (site, headless) = (Site::new(harness, edits)?, &harness.headless);
        let mut launch = Launch::headless(harness, &self.program);
        let mode = match self.permission_mode {
            PermissionMode::Configured => &[],
            PermissionMode::Careful => headless.careful,
            PermissionMode::Edits => headless.edits,
        };
        // A user's own flag for the same setting stands.
        let is_given = |flag: &&str| self.flags.iter().any(|given| given.starts_with(flag));
        launch.add(if mode.first().is_some_and(is_given) { &[] } else { mode });
        launch.variables.extend((!edits).then(|| (NO_EDITS_VARIABLE.into(), "1".into())));
        if !install::is_present(&site) {
            let folder = skep_protocol::value::digest((&site.skep, edits));
            let loan = (harness.loan)(&site, &state.join("loans").join(harness.name).join(folder));
            loan.files.iter().try_for_each(|(path, text)| replace_file(path, text))?;
            launch.argv.extend(loan.args);
            launch.variables.extend(loan.variables);
            launch.lacks_hooks = loan.lacks_hooks;
        }
        launch.argv.extend(without(&self.flags, headless.format_flags));
        launch.argv.extend(session.into_iter().flat_map(|id| [headless.resume.into(), id.into()]));
        Ok(launch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_task_is_found_wherever_users_put_it() {
        for (line, flags, task) in [
            ("claude 'Fix it'", "", Some("Fix it")),
            ("claude -p 'Fix it' --model opus", "--model opus", Some("Fix it")),
            ("/bin/codex exec -m gpt exec", "-m gpt", Some("exec")),
            ("opencode run '- a list'", "", Some("- a list")),
            (
                "claude --model opus 'Fix it' --max-turns 3",
                "--model opus --max-turns 3",
                Some("Fix it"),
            ),
            ("gemini --yolo 'Fix it'", "--yolo", Some("Fix it")),
            ("claude '--help is wrong' --model='a b'", "--model=a b", Some("--help is wrong")),
            ("claude --model opus", "--model opus", None),
            ("claude fix the tests", "fix the tests", None),
        ] {
            let argv = shlex::split(line).unwrap();
            let (worker, found) = Worker::read(&argv, true, PermissionMode::Configured).unwrap();
            assert_eq!((worker.flags.join(" "), found.as_deref()), (flags.into(), task));
        }
        assert_eq!(Worker::read(&["make".into()], true, PermissionMode::Configured), None);
    }

    #[test]
    fn a_users_choice_of_format_gives_way() {
        let words = shlex::split("-o text --model opus --output-format=json").unwrap();
        assert_eq!(without(&words, &["-o", "--output-format"]), ["--model", "opus"]);
    }
}
