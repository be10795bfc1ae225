//! The relay directory and what lies in it (E.1, E.6).

use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::getuid;
use serde_json::Value;
use skep_protocol::value::hash;

use crate::variable;

const SOCKET: &str = "relay.sock";
const LONGEST_SOCKET_PATH: usize = 100;

/// Where one broker keeps its state.
#[derive(Debug, Clone)]
pub struct RelayDir {
    pub path: PathBuf,
    pub socket: PathBuf,
}

impl RelayDir {
    pub fn from_environment() -> io::Result<Self> {
        let path = (variable("SCP_DIR").map(PathBuf::from))
            .or_else(|| Some(Path::new(&variable("XDG_STATE_HOME")?).join("scp")))
            .or_else(|| Some(Path::new(&variable("HOME")?).join(".local/state/scp")));
        Self::at(&path.ok_or_else(|| io::Error::other("there is no home folder; set SCP_DIR"))?)
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        let path: PathBuf = std::path::absolute(path)?.components().collect();
        let mut socket = path.join(SOCKET);
        if socket.as_os_str().len() > LONGEST_SOCKET_PATH {
            let hash = &hash(&path.to_string_lossy())[..12];
            socket = format!("/tmp/scp-{}-{hash}/{SOCKET}", getuid().as_raw()).into();
        }
        Ok(Self { path, socket })
    }

    pub fn database(&self) -> PathBuf {
        self.path.join("relay.db")
    }

    fn socket_folder(&self) -> &Path {
        self.socket.parent().unwrap_or(&self.path)
    }

    /// Makes the folders, for this user alone.
    pub fn prepare(&self) -> io::Result<()> {
        for folder in [&self.path, self.socket_folder()] {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            check_owner(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    /// Refuses a socket that another user could have put there.
    pub(crate) fn check_socket(&self) -> io::Result<()> {
        let folder = self.socket_folder();
        match check_owner(folder)? & 0o022 {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "others can write to {0}; run `chmod 700 {0}`",
                folder.display()
            ))),
        }
    }

    fn marker_path(&self, session: &str) -> PathBuf {
        self.path.join(format!("sessions/{}.json", hash(session)))
    }

    /// `{joined, handle?}`, if the session has a marker.
    pub fn marker(&self, session: &str) -> Option<Value> {
        let marker: Value =
            serde_json::from_slice(&fs::read(self.marker_path(session)).ok()?).ok()?;
        marker["joined"].is_boolean().then_some(marker)
    }

    pub fn write_marker(&self, session: &str, marker: &Value) -> io::Result<()> {
        write_whole(&self.marker_path(session), &marker.to_string())
    }
}

/// Writes a file for this user alone, so that a reader finds all of it or nothing.
pub(crate) fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}

/// Returns the folder's mode.
fn check_owner(folder: &Path) -> io::Result<u32> {
    let found = fs::symlink_metadata(folder)?;
    let fault = match found.file_type() {
        kind if kind.is_symlink() => "is a symbolic link; set SCP_DIR to the real folder",
        kind if !kind.is_dir() => "is not a folder",
        _ if found.uid() != getuid().as_raw() => "belongs to another user",
        _ => return Ok(found.mode()),
    };
    Err(io::Error::other(format!("{} {fault}", folder.display())))
}
