//! Digests by which ranks find out whether they all see the same contents under one name.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use goalc_base::Result;

use super::Fault;

/// The bytes that are read at a time, and all that [`of_identity`] reads: about one request to a parallel file system.
const BLOCK_BYTES: usize = 256 << 10;

/// A digest of a file's inode, times and first block. Ranks that get the same one have opened one file. Copies of a
/// file get different ones.
pub fn of_identity(path: &Path) -> Result<u64> {
    digest(path, BLOCK_BYTES as u64, |file, hasher| {
        let metadata = file.metadata()?;
        metadata.modified()?.hash(hasher);
        // The device is left out, because each host numbers a shared file system in its own way.
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()).hash(hasher);
        }
        Ok(())
    })
}

/// A digest of all of a file's bytes.
pub fn of_contents(path: &Path) -> Result<u64> {
    digest(path, u64::MAX, |_, _| Ok(()))
}

/// Hashes a file's length, the CRC-32 of its first bytes, and what `add` adds.
fn digest(path: &Path, bytes: u64, add: impl FnOnce(&File, &mut DefaultHasher) -> io::Result<()>) -> Result<u64> {
    let compute = || {
        let file = File::open(path)?;
        let mut reader = BufReader::with_capacity(BLOCK_BYTES, (&file).take(bytes));
        let mut checksum = crc32fast::Hasher::new();
        while let block @ [_, ..] = reader.fill_buf()? {
            let length = block.len();
            checksum.update(block);
            reader.consume(length);
        }
        let mut hasher = DefaultHasher::new();
        (file.metadata()?.len(), checksum.finalize()).hash(&mut hasher);
        add(&file, &mut hasher)?;
        Ok(hasher.finish())
    };
    compute().map_err(|fault: Fault| fault.in_file(path))
}
