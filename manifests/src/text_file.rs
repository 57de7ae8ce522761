//! A named text, and the encoding that it was saved in.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use kbake_common::error::{Advise, odd_space};
use kbake_common::size::{MIB, Size};
use kbake_common::{privacy, reject};
use rayon::prelude::*;

use crate::problem::Problem;
use crate::yaml;

/// The API server takes objects of 1.5 MiB, and the largest bundles of them have some 10 MiB.
const MAX_BYTES: u64 = 256 * MIB;

const BOM: &str = "\u{feff}";

/// The text of a manifest, a template or a file of values.
#[derive(Debug, Clone)]
pub struct TextFile {
    name: String,
    text: String,
    /// The encoding that its byte order mark names, if it has one.
    mark: Option<&'static Encoding>,
    /// The file that it was read from, if any.
    path: Option<PathBuf>,
    /// The permissions that the files behind this text have in common, which no copy may exceed.
    mode: u32,
    line_ends: OnceLock<Vec<usize>>,
}

impl TextFile {
    /// A text that messages will call `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        let (name, text) = (name.into(), text.into());
        Self {
            name,
            text,
            mark: None,
            path: None,
            mode: privacy::PUBLIC,
            line_ends: OnceLock::new(),
        }
    }

    /// Reads a file.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, _) = fs_err::File::open(path).invalid()?.into_parts();
        let name = path.display().to_string();
        let metadata = file.metadata()?;
        check_size(&name, metadata.len())?;
        let source = Self::fill(name, file, Vec::with_capacity(metadata.len() as usize))?;
        Ok(Self { path: Some(path.to_owned()), mode: privacy::readers(&metadata), ..source })
    }

    /// Reads files in parallel, and calls `examine` on each there too. The results are in order.
    pub fn open_all<T: Send>(
        paths: &[&Path],
        examine: impl Fn(&Path, &Self) -> T + Sync,
    ) -> Vec<Result<(T, Self)>> {
        paths
            .par_iter()
            .map(|path| Self::open(path).map(|file| (examine(path, &file), file)))
            .collect()
    }

    /// Reads UTF-8, or UTF-16 that starts with a byte order mark.
    pub fn read(name: impl Into<String>, reader: impl Read) -> Result<Self> {
        Self::fill(name.into(), reader, Vec::new())
    }

    fn fill(name: String, reader: impl Read, mut bytes: Vec<u8>) -> Result<Self> {
        let read = reader.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        check_size(&name, read.with_context(|| format!("cannot read {name}")).invalid()? as u64)?;
        let (mark, mark_length) = Encoding::for_bom(&bytes).unzip();
        let (text, is_malformed) =
            mark.unwrap_or(UTF_8).decode_without_bom_handling(&bytes[mark_length.unwrap_or(0)..]);
        let fault = if is_malformed {
            text.find(char::REPLACEMENT_CHARACTER)
        } else {
            // The parser takes a NUL for the end of its input, and would skip the rest unseen.
            memchr::memchr(0, text.as_bytes())
        };
        let source = Self { mark, ..Self::new(name, text) };
        match fault {
            None => Ok(source),
            Some(at) => Err(source.error_for(Problem::new(
                at,
                "this is neither UTF-8 text nor UTF-16 with a byte order mark",
                "save the file as UTF-8",
            ))),
        }
    }

    /// The name by which messages refer to the text.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text, without a byte order mark.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text in the encoding that it was read in.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        let units = || BOM.encode_utf16().chain(self.text.encode_utf16());
        // encoding_rs writes neither a mark nor UTF-16.
        match self.mark {
            None => self.text.as_bytes().into(),
            Some(mark) if mark == UTF_16LE => units().flat_map(u16::to_le_bytes).collect(),
            Some(mark) if mark == UTF_16BE => units().flat_map(u16::to_be_bytes).collect(),
            Some(_) => [BOM, &self.text].concat().into_bytes().into(),
        }
    }

    /// The text as UTF-8. It keeps its byte order mark only if it was saved as UTF-8.
    pub fn as_utf8(&self) -> Cow<'_, str> {
        match self.mark {
            Some(mark) if mark == UTF_8 => [BOM, &self.text].concat().into(),
            _ => self.text().into(),
        }
    }

    /// The text, cut where one JSON object follows another with no `---` between, as jq writes them.
    pub fn split_json_stream(&self) -> Vec<&str> {
        let pieces = yaml::pieces(&self.text);
        let runs = pieces.chunk_by(|_, next| !self.text[next.start..].starts_with('{'));
        runs.map(|run| &self.text[run[0].start..run[run.len() - 1].end]).collect()
    }

    /// The permissions that a copy may have at most. See [`privacy::restrict_mode`].
    pub fn mode(&self) -> u32 {
        self.mode
    }

    /// Takes away the permissions that `mode` lacks.
    pub fn restricted_to(self, mode: u32) -> Self {
        Self { mode: self.mode & mode, ..self }
    }

    pub(crate) fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Another text with this one's name, path, encoding and permissions.
    pub(crate) fn with_text(&self, text: String) -> Self {
        Self {
            mark: self.mark,
            path: self.path.clone(),
            mode: self.mode,
            ..Self::new(self.name.clone(), text)
        }
    }

    pub(crate) fn renamed(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// The line of a byte offset.
    pub(crate) fn line(&self, at: usize) -> usize {
        self.line_ends().partition_point(|&end| end < at) + 1
    }

    /// A byte offset as `FILE:LINE:COLUMN`. Lines and columns count from 1.
    pub(crate) fn locate(&self, at: usize) -> String {
        let line = self.line(at);
        let start = line.checked_sub(2).map_or(0, |previous| self.line_ends()[previous] + 1);
        let column = self.text[start..self.text.floor_char_boundary(at)].chars().count() + 1;
        format!("{}:{line}:{column}", self.name)
    }

    /// Turns a problem in this text into an error with its file, line and column.
    pub(crate) fn error_for(&self, problem: Problem) -> anyhow::Error {
        let also =
            problem.also.map(|at| format!(" (see line {})", self.line(at))).unwrap_or_default();
        let error = anyhow!("{}: {}{also}", self.locate(problem.at), problem.message);
        let hints = odd_space(&self.text, problem.at).into_iter().chain([problem.hint]);
        hints.fold(error, Advise::hint).invalid()
    }

    fn line_ends(&self) -> &[usize] {
        let bytes = self.text.as_bytes();
        let ends_line = |&at: &usize| bytes[at] == b'\n' || bytes.get(at + 1) != Some(&b'\n');
        self.line_ends
            .get_or_init(|| memchr::memchr2_iter(b'\n', b'\r', bytes).filter(ends_line).collect())
    }
}

fn check_size(name: &str, size: u64) -> Result<()> {
    if size > MAX_BYTES {
        reject!("{name} is larger than the limit of {}", Size(MAX_BYTES); "split it into several files");
    }
    Ok(())
}
