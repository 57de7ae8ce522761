//! Kubernetes' quantities, which are compared by value and copied as they are written.

use std::str::FromStr;

use anyhow::Context;
use derive_more::Display;

const NANO: u32 = 9;

/// An amount of a resource, such as `500m`, `0.5`, `129e6` or `1.1Gi`.
#[derive(Debug, Clone, Display)]
#[display("{text}")]
pub struct Quantity {
    text: String,
    /// The value in billionths, rounded up, which is the precision that Kubernetes keeps.
    nanos: u128,
}

impl Quantity {
    /// Reads an amount of memory, and refuses one so small that its unit must be a mistake.
    pub fn memory(text: &str) -> anyhow::Result<Self> {
        let quantity: Self = text.parse()?;
        anyhow::ensure!(
            quantity.nanos >= 10u128.pow(NANO + 6),
            "{text} is less than a megabyte; a bare number means bytes and m means thousandths of a byte, so write Mi for mebibytes"
        );
        Ok(quantity)
    }

    pub(super) fn value(&self) -> u128 {
        self.nanos
    }

    /// Whether the quantity can be written without quotes. YAML would read `010` as octal.
    pub(super) fn is_safe_unquoted(&self) -> bool {
        !matches!(self.text.trim_start_matches('+').as_bytes(), [b'0', b'0'..=b'9', ..])
    }
}

impl FromStr for Quantity {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let nanos = nanos(text.trim()).with_context(|| {
            format!("{text:?} is not a quantity such as 100m, 0.5, 200Mi or 1G")
        })?;
        Ok(Self { text: text.trim().to_owned(), nanos })
    }
}

fn nanos(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let position =
        |units: &[&str]| units.iter().position(|known| *known == unit).map(|index| index as i32);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (index - 3))
    } else {
        (0, unit.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())
    };
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul(1 << twos)?;
    let tens = tens + NANO as i32 - i32::try_from(fraction.len()).ok()?;
    let scale = 10u128.checked_pow(tens.unsigned_abs())?;
    if tens >= 0 { digits.checked_mul(scale) } else { Some(digits.div_ceil(scale)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_compare_by_value() {
        let equal = [
            ("0.5", "500m"),
            ("129e6", "129M"),
            ("1.5Gi", "1536Mi"),
            ("+1k", "1E3"),
            (".5", "5e-1"),
            ("1E", "1e18"),
            ("0.1n", "1n"),
        ];
        for (a, b) in equal {
            assert_eq!(nanos(a).unwrap(), nanos(b).unwrap(), "{a} {b}");
        }
        assert_eq!(nanos("1.1Gi"), Some(1_181_116_006_400_000_000));
        assert!(nanos("200M") < nanos("200Mi"));
    }

    #[test]
    fn other_texts_are_refused() {
        for text in [
            "", "Mi", "200MB", "200mi", "1K", "1 Gi", "-1", "1.2.3", "1e", "1e99", "1,5", "1\nx: y",
        ] {
            assert_eq!(nanos(text), None, "{text}");
        }
        assert!(Quantity::memory("200m").is_err() && Quantity::memory("200").is_err());
    }
}
