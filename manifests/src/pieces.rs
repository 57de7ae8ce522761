//! Works on the documents of a run in parallel, so that one large file is as fast as many small.

use std::ops::Range;

use anyhow::Result;
use rayon::prelude::*;

use crate::problem::Found;
use crate::source::Source;
use crate::yaml;

/// A part of a source that parses alone: as a rule, one document.
pub(crate) struct Piece<'a> {
    pub(crate) source: &'a Source,
    pub(crate) range: Range<usize>,
}

impl<'a> Piece<'a> {
    pub(crate) fn text(&self) -> &'a str {
        &self.source.text()[self.range.clone()]
    }
}

/// Cuts each source into one piece or more.
pub(crate) fn cut(sources: &[Source]) -> Vec<Piece<'_>> {
    let pieces = |source| {
        yaml::pieces(Source::text(source)).into_iter().map(move |range| Piece { source, range })
    };
    sources.par_iter().flat_map_iter(pieces).collect()
}

/// Calls `work` with the index and text of each piece. Of several faults, the first is the error.
pub(crate) fn each<T: Send>(
    pieces: &[Piece<'_>],
    work: impl Fn(usize, &str) -> Found<T> + Sync,
) -> Result<Vec<T>> {
    let results: Vec<_> =
        pieces.par_iter().enumerate().map(|(index, piece)| work(index, piece.text())).collect();
    let blamed = |(result, piece): (Found<T>, &Piece<'_>)| {
        result.map_err(|problem| piece.source.blame(problem.within(piece.range.start)))
    };
    results.into_iter().zip(pieces).map(blamed).collect()
}

/// Puts the sources together again, from the new text of each piece that has one.
pub(crate) fn join(pieces: &[Piece<'_>], edited: &[Option<String>]) -> Vec<Source> {
    let parts: Vec<_> = pieces
        .iter()
        .zip(edited)
        .map(|(piece, new)| (piece.source, new.as_deref().unwrap_or(piece.text())))
        .collect();
    let join = |parts: &[(&Source, &str)]| {
        parts[0].0.with_text(parts.iter().map(|&(_, text)| text).collect::<Vec<_>>().concat())
    };
    parts.par_chunk_by(|a, b| std::ptr::eq(a.0, b.0)).map(join).collect()
}
