//! Digests of the files that a result is made from.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// Reading a larger file for each task would cost more than it is worth, so its size and time count.
const MAX_READ_BYTES: u64 = 16 << 20;
/// No more of a script's modules than this are looked for.
const MAX_MODULES: usize = 2000;
/// The files that stand for their folder, when that is imported.
const PACKAGE_FILES: [&str; 3] = ["__init__", "index", "mod"];

fn add_stamp(hasher: &mut Sha256, metadata: &Metadata) {
    hasher.update(format!("{} {:?}\n", metadata.len(), metadata.modified().ok()));
}

/// The digest of a file's contents, or of the names, sizes and times of a folder's files. It is
/// `None` for what cannot be read.
pub(crate) fn of(path: &Path) -> Option<String> {
    let (metadata, mut hasher) = (fs::metadata(path).ok()?, Sha256::new());
    if metadata.is_dir() {
        let walk = ignore::WalkBuilder::new(path).sort_by_file_path(Path::cmp).build();
        for entry in
            walk.flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()))
        {
            hasher.update(entry.path().as_os_str().as_encoded_bytes());
            add_stamp(&mut hasher, &entry.metadata().ok()?);
        }
    } else if metadata.is_file() && metadata.len() <= MAX_READ_BYTES {
        io::copy(&mut File::open(path).ok()?, &mut hasher).ok()?;
    } else {
        add_stamp(&mut hasher, &metadata);
    }
    Some(format!("{:x}", hasher.finalize()))
}

/// The digest of a program and of its [`modules`].
pub(crate) fn of_program(path: &Path) -> Option<String> {
    let mut hasher = Sha256::new_with_prefix(of(path)?);
    for module in modules(path) {
        hasher.update(of(&module).unwrap_or_default());
    }
    Some(format!("{:x}", hasher.finalize()))
}

/// The source files that a script may load, in whatever language: those of its own kind that it or
/// one of them names, beside it or in a folder that they name. A file too many only empties a cache.
fn modules(script: &Path) -> BTreeSet<PathBuf> {
    let kind = |path: &Path| match path.extension()?.to_str()? {
        "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" => Some("js".to_owned()),
        other => Some(other.to_owned()),
    };
    let (mut found, mut listed) = (BTreeSet::new(), HashSet::new());
    let Some((script, own_kind)) = script.canonicalize().ok().zip(kind(script)) else {
        return found;
    };
    let mut words = HashSet::from(PACKAGE_FILES.map(String::from));
    let (mut named, mut unnamed) = (vec![script], Vec::new());
    while !named.is_empty() && found.len() < MAX_MODULES {
        for path in named {
            let mut folders = vec![path.as_path()];
            if !path.is_dir() {
                let text = read_source(&path).unwrap_or_default();
                let is_break = |letter: char| !letter.is_alphanumeric() && !"_-".contains(letter);
                words.extend(text.split(is_break).map(String::from));
                let looks_up = text.contains("../") || text.contains("from ..");
                folders = path.ancestors().skip(1).take(1 + usize::from(looks_up)).collect();
                found.insert(path.clone());
            }
            for folder in folders.into_iter().filter(|folder| listed.insert(folder.to_path_buf())) {
                let entries = fs::read_dir(folder).into_iter().flatten().flatten();
                let entries = entries.filter(|entry| match entry.file_type() {
                    Ok(file_type) if file_type.is_dir() => entry.file_name() != "node_modules",
                    _ => kind(&entry.path()).as_ref() == Some(&own_kind),
                });
                unnamed.extend(entries.map(|entry| entry.path()));
            }
        }
        let is_named = |path: &mut PathBuf| {
            path.file_stem().and_then(OsStr::to_str).is_some_and(|stem| words.contains(stem))
        };
        named = unnamed.extract_if(.., is_named).filter(|path| !found.contains(path)).collect();
    }
    found
}

fn read_source(path: &Path) -> Option<String> {
    let metadata = fs::metadata(path).ok()?;
    (metadata.is_file() && metadata.len() <= MAX_READ_BYTES)
        .then(|| fs::read_to_string(path).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_has_the_modules_that_it_names_and_no_others() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for (name, text) in [
            ("agents/price.py", "from rates.vat import rate\nimport helpers"),
            ("agents/helpers.py", "from ..common import money"),
            ("agents/helpers.json", ""),
            ("agents/other.py", "import unrelated"),
            ("agents/unrelated.py", ""),
            ("agents/rates/__init__.py", ""),
            ("agents/rates/vat.py", ""),
            ("common/money.py", ""),
        ] {
            fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
            fs::write(top.join(name), text).unwrap();
        }
        let found = modules(&top.join("agents/price.py"));
        let expected = [
            "agents/helpers.py",
            "agents/price.py",
            "agents/rates/__init__.py",
            "agents/rates/vat.py",
            "common/money.py",
        ];
        assert_eq!(found, BTreeSet::from(expected.map(|name| top.join(name))));
    }
}
