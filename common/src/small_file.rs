//! Reads a user's file into memory, and refuses one that is so large that it must be the wrong
//! file.

use std::io::{self, Read};
use std::path::Path;

use crate::size::{MIB, Size};

/// Far above any lock, script or certificate, and far below a disk image.
const LIMIT: u64 = 256 * MIB;

/// Reads the whole file. An error names its path.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let too_large = || {
        let (path, limit) = (path.display(), Size(LIMIT));
        let message = format!("{path} is larger than the limit of {limit}; is it the right file?");
        io::Error::new(io::ErrorKind::FileTooLarge, message)
    };
    let file = fs_err::File::open(path)?;
    if file.metadata()?.len() > LIMIT {
        return Err(too_large());
    }
    // Limit the read too, since a pipe or a device reports no length.
    let mut bytes = Vec::new();
    if file.take(LIMIT + 1).read_to_end(&mut bytes)? as u64 > LIMIT {
        return Err(too_large());
    }
    Ok(bytes)
}
