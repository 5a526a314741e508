//! What checkpoints and ONNX files share: errors of the file system, replacing a file atomically, and tensors as bytes.

pub mod elements;
pub mod foreign;
pub mod tiles;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::error::{Error, ErrorKind, Result};

fn failure(origin: &str, expected: &str, error: io::Error) -> Error {
    let kind = if error.kind() == io::ErrorKind::OutOfMemory {
        ErrorKind::OutOfMemory
    } else {
        ErrorKind::Io
    };
    Error::new(kind, origin.to_owned(), expected, &error).caused_by(error)
}

/// The error for a failed read of what errors call `origin`.
pub fn unreadable(origin: &str, error: io::Error) -> Error {
    failure(origin, "a file that can be read", error)
}

/// The same for a failed write.
pub fn unwritable(path: &Path, error: io::Error) -> Error {
    failure(&format!("{path:?}"), "a file that can be written", error)
}

/// A file beside `path` that no one else has. Processes in several containers may share an id.
fn create_beside(path: &Path) -> io::Result<(PathBuf, File)> {
    static SAVES: AtomicUsize = AtomicUsize::new(0);
    loop {
        let process = std::process::id();
        let save = SAVES.fetch_add(1, Relaxed);
        let temporary = path.with_file_name(format!(".anydnn-{process}-{save}.tmp"));
        match File::create_new(&temporary) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => return created.map(|file| (temporary, file)),
        }
    }
}

/// Has `write` fill a new file beside `path`, and renames that once it is on the disk.
pub fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
    let failure = |error| unwritable(path, error);
    // A link stays a link, and what it points to is replaced.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let old = fs::metadata(&target).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(failure(io::Error::other("something that is not a file")));
    }
    let (temporary, mut file) = create_beside(&target).map_err(failure)?;
    let finish = || {
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        write(&mut file)?;
        file.sync_all()?;
        drop(file);
        fs::rename(&temporary, &target)
    };
    finish().map_err(|error| {
        fs::remove_file(&temporary).ok();
        failure(error)
    })?;
    // Not every system can sync a folder, and the file is whole either way.
    let folder =
        target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(folder).and_then(|folder| folder.sync_all()).ok();
    Ok(())
}
