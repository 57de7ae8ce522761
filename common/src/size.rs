//! Sizes in bytes, as people write and read them.

use std::fmt;
use std::str::FromStr;

use anyhow::Context;

/// A number of bytes. `8G`, `8Gi` and `8GiB` are binary, as in `truncate`; `8GB` is decimal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// One mebibyte.
pub const MIB: u64 = 1 << 20;
/// One gibibyte.
pub const GIB: u64 = 1 << 30;

impl FromStr for Size {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        parse(text.trim()).map(Self).context("expected a size such as 8GiB, 1.5GiB or 500MiB")
    }
}

fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let scale = match unit.split_at_checked(1) {
        None if unit.is_empty() => 1,
        Some(("b", "")) => 1,
        Some((prefix, rest @ ("" | "i" | "ib" | "b"))) => {
            let base: u64 = if rest == "b" { 1000 } else { 1024 };
            base.pow("kmgt".find(prefix)? as u32 + 1)
        }
        _ => return None,
    };
    let bytes = number.trim_end().parse::<f64>().ok()? * scale as f64;
    // Refuse sizes above 2^53, which a float cannot hold exactly.
    (0.0..=(1u64 << 53) as f64).contains(&bytes).then(|| bytes.round() as u64)
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.checked_ilog(1024).unwrap_or(0).min(4);
        let value = format!("{:.1}", self.0 as f64 / 1024f64.powi(power as i32));
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        write!(f, "{} {unit}", value.trim_end_matches(".0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        let cases = [
            ("8GiB", 8 * GIB),
            ("8 gib", 8 * GIB),
            ("8G", 8 * GIB),
            ("1.5Gi", 1536 * MIB),
            ("8GB", 8_000_000_000),
            ("512", 512),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes), "{text}");
        }
        for text in ["", "GiB", "-1G", "8X", "8é", "1,5G", "99999999T"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_are_shown_in_the_largest_unit() {
        let shown = [0, 1023, 1536 * MIB, 10 * GIB].map(|bytes| Size(bytes).to_string());
        assert_eq!(shown, ["0 B", "1023 B", "1.5 GiB", "10 GiB"]);
    }
}
