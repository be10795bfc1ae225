//! Swarm files and their expressions, from the outside.

mod expressions;
mod files;
mod fuzz;

use std::io;
use std::path::{Path, PathBuf};

use skep_swarm::{Bundle, Files, Problems};

/// Every path holds this text.
struct Text<'a>(&'a str);

impl Files for Text<'_> {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, String)> {
        Ok((path.to_owned(), self.0.to_owned()))
    }
}

fn load(text: &str) -> Result<Bundle, Problems> {
    Bundle::load("swarm.yaml".as_ref(), &Text(text), None, skep_swarm::Reach::Named)
}
