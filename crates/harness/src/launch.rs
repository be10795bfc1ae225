//! A command line, and its variables.

/// A program to start. Its task goes to its standard input.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Launch {
    pub argv: Vec<String>,
    pub variables: Vec<(String, String)>,
    /// Nothing reaches it while it works, because its harness loads no hooks for one launch.
    pub lacks_hooks: bool,
}

impl Launch {
    /// A program that is no harness.
    pub fn plain(argv: Vec<String>) -> Self {
        Self { argv, ..Self::default() }
    }

    /// Adds arguments. A word of the form `NAME=value`, in capitals, is a variable.
    pub(crate) fn add(&mut self, words: &[&str]) {
        for word in words {
            match word.split_once('=').filter(|_| word.starts_with(char::is_uppercase)) {
                Some((name, value)) => self.variables.push((name.into(), value.into())),
                None => self.argv.push((*word).into()),
            }
        }
    }
}
