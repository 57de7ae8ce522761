//! Reads a stream in whichever compression its first bytes announce.

use std::io::{self, BufReader, Cursor, Read};

pub(crate) const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(crate) fn decompress<'a>(mut reader: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    reader.by_ref().take(6).read_to_end(&mut magic)?;
    let stream = BufReader::with_capacity(1 << 16, Cursor::new(magic.clone()).chain(reader));
    Ok(match magic[..] {
        _ if magic.starts_with(&GZIP_MAGIC) => {
            Box::new(flate2::bufread::MultiGzDecoder::new(stream))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(stream))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::with_buffer(stream)?),
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(stream))
        }
        [0x04, 0x22, 0x4d, 0x18, ..] => Box::new(lz4_flex::frame::FrameDecoder::new(stream)),
        // The older lzma format has no magic number, and starts with its usual settings.
        [0x5d, 0, 0, ..] => {
            let decoder = liblzma::stream::Stream::new_lzma_decoder(u64::MAX)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(stream, decoder))
        }
        _ => Box::new(stream),
    })
}
