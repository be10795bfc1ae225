//! Room on the disk that is kept for pruning, since SQLite has to write in order to delete.

use std::fs;
use std::path::{Path, PathBuf};

const RESERVE_BYTES: u64 = 4 << 20;
/// Pruning a smaller store frees little more than the reserve would take.
const LARGE_STORE_BYTES: u64 = 4 * RESERVE_BYTES;
/// With less than this free, even a small store keeps a reserve.
const CROWDED_BYTES: u64 = 256 << 20;
/// With less than this free, even a small commit may fail.
const FULL_BYTES: u64 = 256 << 10;

fn reserve_beside(database: &Path) -> PathBuf {
    database.with_file_name("reserve")
}

/// It is `u64::MAX` if the file system does not say.
fn free_bytes(database: &Path) -> u64 {
    let Some(Ok(disk)) = database.parent().map(rustix::fs::statvfs) else { return u64::MAX };
    let blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
    if disk.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(disk.f_frsize) }
}

pub(super) fn is_disk_full(database: &Path) -> bool {
    free_bytes(database) < FULL_BYTES
}

pub(super) fn is_disk_tight(database: &Path) -> bool {
    free_bytes(database) < 2 * RESERVE_BYTES
}

/// Sets the room aside, if the store needs that and the disk can spare it.
pub(super) fn keep(database: &Path) {
    let reserve = reserve_beside(database);
    let is_large = database.metadata().is_ok_and(|file| file.len() >= LARGE_STORE_BYTES);
    if !is_large && free_bytes(database) >= CROWDED_BYTES {
        let _ = fs::remove_file(reserve);
    } else if !reserve.exists() && !is_disk_tight(database) {
        // Zeros would take no room on a file system that compresses.
        let noise =
            std::iter::repeat_with(|| uuid::Uuid::new_v4().into_bytes()).take(1 << 12).flatten();
        let block = Vec::from_iter(noise);
        let _ = fs::write(reserve, block.repeat(RESERVE_BYTES as usize / block.len()));
    }
}

/// Gives the room up, if the disk has hardly any other.
pub(super) fn release(database: &Path) {
    if is_disk_tight(database) {
        let _ = fs::remove_file(reserve_beside(database));
    }
}
