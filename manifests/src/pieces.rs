//! Works on the documents of a run in parallel, so that one large file is as fast as many small.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use crate::problem::TextResult;
use crate::text_file::TextFile;
use crate::yaml;

/// A part of a file that can be parsed by itself, which is usually one document.
pub(crate) struct Piece<'a> {
    pub(crate) source: &'a TextFile,
    pub(crate) range: Range<usize>,
}

impl<'a> Piece<'a> {
    pub(crate) fn text(&self) -> &'a str {
        &self.source.text()[self.range.clone()]
    }
}

/// Cuts each file into one or more pieces.
pub(crate) fn cut(sources: &[TextFile]) -> Vec<Piece<'_>> {
    let pieces = |source| {
        yaml::pieces(TextFile::text(source)).into_iter().map(move |range| Piece { source, range })
    };
    sources.par_iter().flat_map_iter(pieces).collect()
}

/// Calls `work` with the index and text of each piece. If several fail, the first one's error is returned.
pub(crate) fn each<T: Send>(
    pieces: &[Piece<'_>],
    work: impl Fn(usize, &str) -> TextResult<T> + Sync,
) -> Result<Vec<T>> {
    let results: Vec<_> =
        pieces.par_iter().enumerate().map(|(index, piece)| work(index, piece.text())).collect();
    let with_position = |(result, piece): (TextResult<T>, &Piece<'_>)| {
        result.map_err(|problem| piece.source.error_for(problem.within(piece.range.start)))
    };
    results.into_iter().zip(pieces).map(with_position).collect()
}

/// Joins the pieces into files again, with the `edited` text for each piece that has one.
pub(crate) fn join(pieces: &[Piece<'_>], edited: &[Option<String>]) -> Vec<TextFile> {
    let parts: Vec<_> = pieces
        .iter()
        .zip(edited)
        .map(|(piece, new)| (piece.source, new.as_deref().unwrap_or(piece.text())))
        .collect();
    let join = |parts: &[(&TextFile, &str)]| {
        parts[0].0.with_text(parts.iter().map(|&(_, text)| text).collect::<Vec<_>>().concat())
    };
    parts.par_chunk_by(|a, b| std::ptr::eq(a.0, b.0)).map(join).collect()
}
