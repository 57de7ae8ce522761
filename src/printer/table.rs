//! Columns of text.

use console::{Alignment, measure_text_width, pad_str};
use itertools::Itertools;

/// Lays `rows` out under `header`, each column as wide as its widest cell.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths);
        let mut cells = cells.map(|(cell, width)| pad_str(cell, width, Alignment::Left, None));
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
