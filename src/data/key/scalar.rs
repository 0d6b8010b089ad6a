//! The key of a value, which is the same whatever type the value came in.
//!
//! | top bits | the rest |
//! | --- | --- |
//! | `0` | text of up to eight bytes, as they are; no bytes is the missing value |
//! | `10` | a whole number |
//! | `110` | an instant, in microseconds |
//! | `111` | the hash of any other value's text: the only keys that can collide |
//!
//! Keys are part of the saved format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::texts::Texts;
use crate::data::Scalar;
use crate::data::time::iso;

pub type Key = u64;

pub const MISSING: Key = 0;
const WHOLE: Key = 0b10 << 62;
const INSTANT: Key = 0b110 << 61;
const HASHED: Key = 0b111 << 61;
const UUID_LENGTH: usize = 36;
/// A one in each byte, which multiplies a byte into all eight.
const BYTES: u64 = 0x0101_0101_0101_0101;

#[inline(always)]
pub fn is_hashed(key: Key) -> bool {
    key >= HASHED
}

pub fn is_instant(key: Key) -> bool {
    key >> 61 == INSTANT >> 61
}

#[inline]
pub fn hashed(text: &[u8], salt: u64) -> Key {
    HASHED | xxh3_64_with_seed(text, salt)
}

#[inline(always)]
pub fn fits_whole(number: i64) -> bool {
    (number << 2) >> 2 == number
}

/// The key of a number for which [`fits_whole`] holds.
#[inline(always)]
pub fn whole(number: i64) -> Key {
    WHOLE | (number as u64 & (u64::MAX >> 2))
}

/// The number behind a key of [`whole`].
#[inline(always)]
pub fn as_whole(key: Key) -> Option<i64> {
    (key >> 62 == WHOLE >> 62).then_some((key << 2) as i64 >> 2)
}

/// The key of the first `length` bytes of `word` in the usual cases: up to eight digits alone, or
/// as much text that cannot be a number or a boolean. It has no branch, so that a loop of it is vectorised.
#[inline(always)]
pub fn of_word(word: u64, length: u64) -> Option<Key> {
    let unused = 8u64.wrapping_sub(length) % 8 * 8;
    let word = word & (u64::MAX >> unused);
    let filled = (word << unused) | ((BYTES * 0x30) & !(u64::MAX << unused));
    // No byte is below '0', which rules out '-', '.' and NUL, and none is past ASCII.
    let is_plain = (filled | filled.wrapping_sub(BYTES * 0x30)) & (BYTES * 0x80) == 0;
    let are_digits = filled.wrapping_add(BYTES * 0x46) & (BYTES * 0x80) == 0;
    let has_leading_zero = (word & 0xff == u64::from(b'0')) & (length > 1);
    let lower = word | (BYTES * 0x20);
    let is_boolean =
        (lower == u64::from_le_bytes(*b"true    ")) | (lower == u64::from_le_bytes(*b"false   "));

    let digits = filled & (BYTES * 0x0f);
    let twos = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    let number = WHOLE | fours.wrapping_mul(10_000 << 32 | 1) >> 32;
    let key = std::hint::select_unpredictable(are_digits & !has_leading_zero, number, word);
    ((length.wrapping_sub(1) < 8) & is_plain & !is_boolean).then_some(key)
}

/// Whether `text` is a whole number with no plus sign, leading zero or negative zero.
pub fn is_plain_whole(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    text == b"0" || (matches!(digits.first(), Some(b'1'..=b'9')) && digits.iter().all(u8::is_ascii_digit))
}

/// Which texts are spellings of other values. A model keeps the rules that it was fitted under.
#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TextRules {
    #[default]
    Current,
    /// The zeros that end a time of day count, and one that is no text has nine digits after its point.
    SecondFormat,
    /// So too; and a UUID's text, and a time that ends in ` UTC`, are only text.
    FirstFormat,
}

/// The bytes of a UUID that is written in the usual way.
fn uuid_of(text: &[u8]) -> Option<[u8; 16]> {
    let is_usual = text.len() == UUID_LENGTH && !text.iter().any(u8::is_ascii_uppercase);
    is_usual.then(|| uuid::Uuid::try_parse_ascii(text).ok()).flatten().map(uuid::Uuid::into_bytes)
}

impl TextRules {
    /// The newest rules under which each of these texts is a value of its own.
    pub(in crate::data) fn that_keep<'a>(texts: impl Iterator<Item = &'a [u8]>) -> Self {
        texts.fold(Self::Current, |rules, text| match rules {
            _ if is_respelled(text) => Self::FirstFormat,
            Self::Current if iso::shortened_time_of_day(text).is_some() => Self::SecondFormat,
            _ => rules,
        })
    }
}

/// Whether the first format's rules differ from the second's on this text.
fn is_respelled(text: &[u8]) -> bool {
    uuid_of(text).is_some() || (text.ends_with(b" UTC") && iso::parse(text).is_some())
}

/// The keys of some values, in order.
#[derive(Default)]
pub struct Keys {
    pub keys: Vec<Key>,
    /// When asked for, the text behind each hashed key, in order.
    pub(in crate::data) texts: Option<Texts>,
    pub(in crate::data) salt: u64,
    pub(super) rules: TextRules,
}

#[cold]
fn lost_digits(number: f64) -> String {
    format!(
        "the float {number:e} is too large to be an exact id; load ids as integers or text \
         (in a click model, name a quantity in numeric= or binned=)"
    )
}

impl Keys {
    pub fn under(rules: TextRules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub(in crate::data) fn salted(salt: u64, rules: TextRules) -> Self {
        Self { salt, ..Self::under(rules) }
    }

    pub(in crate::data) fn exact(salt: u64, rules: TextRules) -> Self {
        Self { texts: Some(Texts::default()), ..Self::salted(salt, rules) }
    }

    #[inline(always)]
    pub fn push_scalar(&mut self, value: Scalar) -> Result<(), String> {
        self.key_of(value).map(|key| self.keys.push(key))
    }

    /// The key of one value, which is not added to the keys.
    #[inline(always)]
    pub fn key_of(&mut self, value: Scalar) -> Result<Key, String> {
        Ok(match value {
            Scalar::Missing => MISSING,
            Scalar::Whole(number) if fits_whole(number) => whole(number),
            Scalar::Whole(number) => self.of_bytes(itoa::Buffer::new().format(number).as_bytes()),
            Scalar::Float(number) => self.of_float(number, f64::MANTISSA_DIGITS)?,
            Scalar::Float32(number) => self.of_float(number, f32::MANTISSA_DIGITS)?,
            Scalar::Text(text) => self.of_text(text),
            Scalar::Instant(instant, _) => self.of_instant(instant),
        })
    }

    #[inline]
    fn of_float(&mut self, number: impl Into<f64> + Copy + ToString, bits: u32) -> Result<Key, String> {
        match number.into() {
            wide if wide.is_nan() => Ok(MISSING),
            wide if wide.abs() >= (1u64 << bits) as f64 => Err(lost_digits(wide)),
            wide if wide as i64 as f64 == wide => Ok(whole(wide as i64)),
            _ => Ok(self.of_bytes(number.to_string().as_bytes())),
        }
    }

    fn of_instant(&mut self, nanoseconds: i128) -> Key {
        let micros = nanoseconds / 1000;
        if micros * 1000 == nanoseconds && micros.abs() < 1 << 60 {
            INSTANT | (micros as u64 & (u64::MAX >> 3))
        } else {
            self.of_bytes(iso::format(nanoseconds).as_bytes())
        }
    }

    #[inline]
    pub(super) fn of_text(&mut self, text: &[u8]) -> Key {
        match padded(text).and_then(|word| of_word(word, text.len() as u64)) {
            Some(key) => key,
            None if is_only_text(text) => self.of_bytes(text),
            None => self.of_any_text(text),
        }
    }

    /// The whole rule for text, to which [`Self::of_text`] adds two shortcuts.
    fn of_any_text(&mut self, text: &[u8]) -> Key {
        let digits = text.strip_suffix(b".0").unwrap_or(text);
        if is_plain_whole(digits) {
            match str::from_utf8(digits).ok().and_then(|digits| digits.parse::<i64>().ok()) {
                Some(number) if fits_whole(number) => whole(number),
                _ => self.of_bytes(digits),
            }
        } else if text.eq_ignore_ascii_case(b"true") {
            whole(1)
        } else if text.eq_ignore_ascii_case(b"false") || text == b"-0.0" {
            whole(0)
        } else if self.rules == TextRules::FirstFormat && is_respelled(text) {
            self.of_bytes(text)
        } else if let Some(bytes) = uuid_of(text) {
            self.of_bytes(&bytes)
        } else if let Some(instant) = iso::parse(text) {
            self.of_instant(instant)
        } else if self.rules == TextRules::Current {
            self.of_bytes(iso::shortened_time_of_day(text).unwrap_or(text))
        } else {
            self.of_bytes(text)
        }
    }

    /// The key of text that stands for itself.
    #[inline]
    pub(in crate::data) fn of_bytes(&mut self, text: &[u8]) -> Key {
        padded(text).filter(|&word| word < WHOLE && text.last() != Some(&0)).unwrap_or_else(|| {
            self.texts.iter_mut().for_each(|texts| texts.push(text));
            hashed(text, self.salt)
        })
    }
}

/// Up to eight bytes as one word.
#[inline(always)]
fn padded(text: &[u8]) -> Option<u64> {
    let half = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
    (text.len() <= 8).then(|| match text.first_chunk().zip(text.last_chunk()) {
        // The two halves agree where they overlap.
        Some((first, last)) => half(first) | half(last) << (8 * (text.len() - 4)),
        None => text.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    })
}

/// A quick proof that the text spells no other value: numbers and times start with a digit or a sign.
#[inline(always)]
fn is_only_text(text: &[u8]) -> bool {
    text.len() > "false".len() && text.len() != UUID_LENGTH && text[0] > b'9'
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(value: Scalar) -> Key {
        Keys::default().key_of(value).ok().unwrap()
    }

    #[test]
    fn keys_never_change() {
        assert_eq!(key(Scalar::Text(b"")), 0);
        assert_eq!(key(Scalar::Text(b"ab")), 0x6261);
        assert_eq!(key(Scalar::Whole(-1)), 0xbfff_ffff_ffff_ffff);
        assert_eq!(key(Scalar::Text(b"1970-01-01 00:00:01")), 0xc000_0000_000f_4240);
        assert_eq!(
            key(Scalar::Text(b"a longer value")),
            xxhash_rust::xxh3::xxh3_64(b"a longer value") | 7 << 61
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default()
        })]

        #[test]
        fn the_quick_path_agrees_with_the_general_one(text in "[0-9]{1,8}|[-.0-9a:/é\\x00]{0,12}|(?i:true|false).?|[0a]{8}(-[0a]{4}){3}-[0a]{12}") {
            let bytes = text.bytes().rev().fold(0, |word, byte| word << 8 | u64::from(byte));
            prop_assert_eq!(padded(text.as_bytes()), (text.len() <= 8).then_some(bytes));
            prop_assert_eq!(key(Scalar::Text(text.as_bytes())), Keys::default().of_any_text(text.as_bytes()));
        }

        #[test]
        fn a_whole_number_is_its_text(bits: i64, shift in 0..64) {
            let number = bits >> shift;
            for text in [format!("{number}"), format!("{number}.0")] {
                prop_assert_eq!(key(Scalar::Whole(number)), key(Scalar::Text(text.as_bytes())));
            }
        }
    }
}
