//! A new file that takes the place of another only when it is whole, and otherwise leaves no trace.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The temporary files that have a name, or `None` once the process is ending.
static UNFINISHED: Mutex<Option<Vec<PathBuf>>> = Mutex::new(Some(Vec::new()));

fn unfinished() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the temporary files of a process that is about to end without unwinding, and refuses new ones.
pub fn discard_unfinished() {
    unfinished().take().into_iter().flatten().for_each(|path| _ = fs::remove_file(path));
}

/// The name of a temporary file, which is removed with this.
pub struct Temporary(PathBuf);

impl Temporary {
    fn make<T>(folder: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let mut unfinished = unfinished();
        let paths = unfinished.as_mut().ok_or_else(|| io::Error::other("the job is ending"))?;
        let (made, path) = tempfile::Builder::new().prefix(".goalc").make_in(folder, create)?.keep()?;
        paths.push(path.clone());
        Ok((made, Self(path)))
    }

    /// Shares the care of another process's file, so that it is removed even if that process is killed.
    pub fn adopt(path: PathBuf) -> Self {
        unfinished().iter_mut().for_each(|paths| paths.push(path.clone()));
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // It is gone already if it has taken its target's place.
        _ = fs::remove_file(&self.0);
        unfinished().iter_mut().for_each(|paths| paths.retain(|path| *path != self.0));
    }
}

pub struct Replacement {
    pub file: File,
    pub temporary: Option<Temporary>,
    target: PathBuf,
}

impl Replacement {
    /// The file that a path leads to, through any links.
    pub fn target(path: &Path) -> io::Result<PathBuf> {
        if path.exists() { fs::canonicalize(path) } else { std::path::absolute(path) }
    }

    /// Where the file system allows it, the file has no name yet, so not even SIGKILL leaves it behind.
    pub fn of(path: &Path) -> io::Result<Self> {
        let target = Self::target(path)?;
        match nameless::create(folder_of(&target)) {
            Ok(file) => Self::new(file, None, target),
            Err(_) => Self::named(path),
        }
    }

    /// One that other processes can open.
    pub fn named(path: &Path) -> io::Result<Self> {
        let target = Self::target(path)?;
        let (file, temporary) = Temporary::make(folder_of(&target), |path| File::create_new(path))?;
        Self::new(file, Some(temporary), target)
    }

    fn new(file: File, temporary: Option<Temporary>, target: PathBuf) -> io::Result<Self> {
        if let Ok(metadata) = fs::metadata(&target) {
            file.set_permissions(metadata.permissions())?;
        }
        Ok(Self { file, temporary, target })
    }

    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            None => Temporary::make(folder_of(&self.target), |path| nameless::link(&self.file, path))?.1,
        };
        fs::rename(temporary.path(), &self.target)
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::*;

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub fn create(folder: &Path) -> io::Result<File> {
        let file =
            rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(0o666))?.into();
        // Without /proc it could never be given a name.
        fs::metadata(handle(&file)).map(|_| file)
    }

    pub fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::*;

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
