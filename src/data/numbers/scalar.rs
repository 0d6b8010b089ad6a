//! The number that one value stands for.

use crate::data::Scalar;

/// What databases, spreadsheets and people write for a missing number, in small letters.
pub const MISSING_WORDS: [&str; 24] = [
    "", "na", "n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", "none", "nil", "\\n", "missing",
    "unknown", "?", ".", "-", "--", "–", "—", "#n/a", "#div/0!", "#value!", "#num!",
];
/// Those whose countries put commas between thousands, so that `$1,200` has one meaning.
const CURRENCIES_WITH_POINTS: [&str; 9] = ["$", "US$", "£", "¥", "₹", "₩", "USD", "GBP", "JPY"];
const OTHER_CURRENCIES: [&str; 7] = ["€", "R$", "₽", "₺", "EUR", "CHF", "zł"];

pub fn is_missing_word(text: &[u8]) -> bool {
    MISSING_WORDS.iter().any(|word| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}

/// A number as it stands in text.
pub(super) struct ParsedNumber {
    pub number: f64,
    /// Whether it has a currency sign, a percent sign or thousands separators.
    pub is_formatted: bool,
}

/// The text without one of `units` at either end.
fn without_unit<'a>(text: &'a str, units: &[&str]) -> Option<&'a str> {
    units.iter().find_map(|unit| text.strip_prefix(unit).or_else(|| text.strip_suffix(unit))).map(str::trim)
}

/// Whether a number is negative, and the rest. Accountants put negative ones in brackets.
fn without_sign(text: &str) -> (bool, &str) {
    let bracketed = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '−']).or_else(bracketed) {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// Digits, in which commas are read only where they cannot be decimal ones.
fn unsigned(text: &str, commas_are_thousands: bool) -> Option<f64> {
    text.bytes().all(|byte| byte.is_ascii_digit() || b".,".contains(&byte)).then_some(())?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let groups = Vec::from_iter(whole.split(',').map(str::len));
    let is_grouped = (1..=3).contains(&groups[0]) && groups[1..].iter().all(|&digits| digits == 3);
    let is_clear = commas_are_thousands || !fraction.is_empty() || groups.len() > 2;
    (groups.len() == 1 || is_grouped && is_clear)
        .then(|| format!("{}.{fraction}", whole.replace(',', "")).parse().ok())?
}

/// Reads `-$1,200.50`, `1.200,50 €` and `12%`, which is 0.12.
fn formatted(text: &str) -> Option<f64> {
    let (is_negative, text) = without_sign(text);
    let percents = text.strip_suffix('%').map(str::trim);
    let other = without_unit(text, &OTHER_CURRENCIES);
    let with_points = without_unit(text, &CURRENCIES_WITH_POINTS);
    let inside = percents.or(other).or(with_points);
    // Brackets and signs alone may as well be an area code.
    (inside.is_some() || text.contains(['.', ','])).then_some(())?;
    let (is_negative_inside, digits) = inside.map_or((false, text), without_sign);
    // Beside a unit, a last comma with one or two digits after it can only be a decimal one.
    let decimals = digits.rsplit_once(',').filter(|(_, cents)| inside.is_some() && cents.len() <= 2);
    let pointed = decimals.map(|(whole, cents)| format!("{}.{cents}", whole.replace('.', ",")));
    let size = unsigned(pointed.as_deref().unwrap_or(digits), with_points.is_some())?
        / if percents.is_some() { 100.0 } else { 1.0 };
    Some(if is_negative || is_negative_inside { -size } else { size })
}

impl ParsedNumber {
    /// The number, or what is wrong with the text.
    pub fn read(bytes: &[u8]) -> Result<Self, String> {
        let text = String::from_utf8_lossy(bytes);
        let text = text.trim();
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        let number = match text.parse() {
            Ok(number) => number,
            Err(_) if is_missing_word(text.as_bytes()) => f64::NAN,
            Err(_) if is("true") || is("false") => f64::from(is("true")),
            Err(_) => {
                let number = formatted(text).ok_or_else(|| no_number(text))?;
                return Ok(Self { number, is_formatted: true });
            }
        };
        Ok(Self { number, is_formatted: false })
    }
}

fn no_number(text: &str) -> String {
    let cure = match text.contains(',') {
        true => ": remove thousands separators, or read decimal commas with decimal=\",\"",
        false => "; correct it, or filter the row out",
    };
    format!("'{text}' is not a number{cure}")
}

impl Scalar<'_> {
    #[inline]
    pub fn number(self) -> Result<f64, String> {
        match self {
            Self::Missing => Ok(f64::NAN),
            Self::Whole(number) => Ok(number as f64),
            Self::Float(number) => Ok(number),
            Self::Float32(number) => Ok(number.into()),
            Self::Text(text) => ParsedNumber::read(text).map(|parsed| parsed.number),
            Self::Instant(..) => Err("a time is not a number".into()),
        }
    }
}
