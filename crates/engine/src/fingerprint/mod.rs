//! Digests of the files that a result is made from.

mod modules;

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

use digest_io::IoWrapper;
use sha2::{Digest, Sha256};

pub use self::modules::Program;

/// Reading a larger file for each task would cost more than it is worth, so its size and time count.
const MAX_READ_BYTES: u64 = 16 << 20;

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
        let mut writer = IoWrapper(hasher);
        io::copy(&mut File::open(path).ok()?, &mut writer).ok()?;
        hasher = writer.0;
    } else {
        add_stamp(&mut hasher, &metadata);
    }
    Some(hex::encode(hasher.finalize()))
}

/// The digest of the source files that a program may load.
pub(crate) fn of_modules(program: &Program) -> String {
    let mut hasher = Sha256::new();
    for module in program.modules() {
        hasher.update(of(&module).unwrap_or_default());
    }
    hex::encode(hasher.finalize())
}
