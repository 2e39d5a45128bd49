//! Where the bytes that are written to a path end up: links are followed, and streams are told from ordinary files.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// As many symbolic links as Linux follows before it reports a loop.
const MOST_LINKS: usize = 40;

/// What a path to be written stands for.
pub enum Destination {
    /// An ordinary file, which need not exist yet, by its absolute path without links. It is replaced as a whole.
    File(PathBuf),
    /// One of this process's open descriptors, as `/dev/stdout` is. It is written where the shell left it.
    Descriptor(u32),
    /// A device, a pipe or anything else that renaming would replace instead of writing to it.
    Special,
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let descriptors = fs::canonicalize("/dev/fd").ok();
        let mut path = std::path::absolute(path)?;
        for _ in 0..MOST_LINKS {
            let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
            let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder) else {
                return Err(io::ErrorKind::IsADirectory.into());
            };
            let folder = fs::canonicalize(folder)?;
            if descriptors.as_ref() == Some(&folder)
                && let Some(number) = name.to_str().and_then(|name| name.parse().ok())
            {
                return Ok(Self::Descriptor(number));
            }
            let resolved = folder.join(name);
            match fs::symlink_metadata(&resolved) {
                Ok(metadata) if metadata.is_symlink() => path = folder.join(fs::read_link(&resolved)?),
                Ok(metadata) if metadata.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
                Ok(metadata) if !metadata.is_file() => return Ok(Self::Special),
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(cause),
                // Another process's descriptor is a link whose text need not be a path.
                Err(_) if folder.starts_with("/proc") => return Ok(Self::Special),
                _ => return Ok(Self::File(resolved)),
            }
        }
        Err(io::Error::other("too many levels of symbolic links"))
    }
}

/// Opens what `path` names without truncating it. Standard output and error keep their position, which they share with
/// whatever is printed before and after.
pub(super) fn open_descriptor(number: u32, path: &Path) -> io::Result<File> {
    #[cfg(unix)]
    use std::os::fd::AsFd;
    match number {
        #[cfg(unix)]
        1 => io::stdout().as_fd().try_clone_to_owned().map(File::from),
        #[cfg(unix)]
        2 => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        _ => File::options().append(true).open(path),
    }
}

/// What is the same for all names of one ordinary file.
#[derive(PartialEq)]
enum Identity {
    #[cfg(unix)]
    Inode {
        device: u64,
        number: u64,
    },
    Path(PathBuf),
}

impl Identity {
    fn of_existing(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            Some(Self::Inode { device: metadata.dev(), number: metadata.ino() })
        }
        #[cfg(not(unix))]
        fs::canonicalize(path).ok().map(Self::Path)
    }
}

/// Whether two paths name one ordinary file that exists.
pub fn is_same_file(first: &Path, second: &Path) -> bool {
    Identity::of_existing(first).is_some_and(|first| Some(first) == Identity::of_existing(second))
}

/// Refuses outputs that would overwrite an input or each other, under whatever names. Streams may be shared.
pub fn ensure_separate(inputs: &[&Path], outputs: &[&Path]) -> Result<()> {
    let mut replaced: Vec<(Identity, &Path)> = Vec::new();
    for &output in outputs {
        if let Some(input) = inputs.iter().find(|input| is_same_file(input, output)) {
            let (output, input) = (output.display(), input.display());
            return Err(Error::usage(format!(
                "writing {output} would overwrite the input {input}: choose another name"
            )));
        }
        // A path that cannot be written is reported when it is tried.
        let Ok(Destination::File(target)) = Destination::of(output) else { continue };
        let identity = Identity::of_existing(&target).unwrap_or(Identity::Path(target));
        if let Some((_, earlier)) = replaced.iter().find(|(known, _)| *known == identity) {
            let (output, earlier) = (output.display(), earlier.display());
            return Err(Error::usage(format!(
                "the outputs {earlier} and {output} are one file, so one would overwrite the other: choose another name"
            )));
        }
        replaced.push((identity, output));
    }
    Ok(())
}
