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

    /// Registers another process's temporary file, so that it is removed even if that process is killed.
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

/// A new file, and the absolute path without links that it is to have.
pub struct Replacement {
    pub file: File,
    pub temporary: Option<Temporary>,
    target: PathBuf,
}

impl Replacement {
    /// Where the file system allows it, the file has no name yet, so not even SIGKILL leaves it behind.
    pub fn of(target: PathBuf) -> io::Result<Self> {
        match nameless::create(folder_of(&target)) {
            Ok(file) => Self::new(file, None, target),
            Err(_) => Self::named(target),
        }
    }

    /// One that other processes can open.
    pub fn named(target: PathBuf) -> io::Result<Self> {
        let (file, temporary) = Temporary::make(folder_of(&target), |path| File::create_new(path))?;
        Self::new(file, Some(temporary), target)
    }

    fn new(file: File, temporary: Option<Temporary>, target: PathBuf) -> io::Result<Self> {
        if let Ok(metadata) = fs::metadata(&target) {
            file.set_permissions(metadata.permissions())?;
        }
        Ok(Self { file, temporary, target })
    }

    /// Puts the file in the place of its target.
    pub fn commit(self) -> io::Result<()> {
        self.file.sync_all()?;
        let temporary = match self.temporary {
            Some(temporary) => temporary,
            None => Temporary::make(folder_of(&self.target), |path| nameless::link(&self.file, path))?.1,
        };
        #[cfg(unix)]
        if let Ok(earlier) = fs::metadata(&self.target) {
            inherit_owner(&self.file, &earlier);
        }
        fs::rename(temporary.path(), &self.target)
    }
}

/// Keeps the owner and the group as far as the system allows. Only root may give a file away, and others may choose
/// among their own groups. Writing in place would keep both, but a failure would then destroy the earlier file.
#[cfg(unix)]
fn inherit_owner(file: &File, earlier: &fs::Metadata) {
    use std::os::unix::fs::{MetadataExt, fchown};

    _ = fchown(file, None, Some(earlier.gid()));
    _ = fchown(file, Some(earlier.uid()), None);
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Files that have no name until they are linked into a folder: Linux's `O_TMPFILE`.
#[cfg(target_os = "linux")]
mod nameless {
    use std::fs::{self, File};
    use std::io;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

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
    use std::fs::File;
    use std::io;
    use std::path::Path;

    pub fn create(_: &Path) -> io::Result<File> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
