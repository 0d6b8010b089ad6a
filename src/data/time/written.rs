//! Dates as people write them: `2026/01/05`, `05.01.2026`, `1/5/26 7:00 PM`, `Mon, 5 Jan 2026 07:00:00 GMT`.

use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime};
use serde::{Deserialize, Serialize};

use super::iso;

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
/// Years of two digits from this one on are in the 1900s, as in POSIX.
const FIRST_SHORT_YEAR: u32 = 69;

/// Which comes first in a date like `01/02/2026`.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

impl DateOrder {
    /// The key under which a field's metadata may name it, for a window of a longer input.
    pub const METADATA: &str = "manyhot:date_order";

    pub fn name(self) -> &'static str {
        if self == Self::DayFirst { "dmy" } else { "mdy" }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::DayFirst, Self::MonthFirst].into_iter().find(|order| order.name() == name)
    }
}

#[derive(Clone, Copy)]
enum DatePart {
    Number { value: u32, digits: usize },
    Month(u32),
}

/// The text that is left to read.
#[derive(Clone, Copy)]
struct Scanner<'a>(&'a [u8]);

impl<'a> Scanner<'a> {
    fn take_while(&mut self, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|byte| test(byte)).count());
        self.0 = rest;
        taken
    }

    /// Passes the first of `words` that comes next, in any letter case.
    fn skip(&mut self, words: &[&str]) -> bool {
        let comes = |word: &&&str| {
            self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        };
        let found = words.iter().find(comes);
        self.0 = &self.0[found.map_or(0, |word| word.len())..];
        found.is_some()
    }

    /// Moves on only if `read` finds something.
    fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    fn gap(&mut self) -> &'a [u8] {
        self.take_while(|byte| b" ,./-".contains(byte))
    }

    /// A number, and how many digits it has.
    fn number(&mut self, most_digits: usize) -> Option<(u32, usize)> {
        let digits = self.take_while(u8::is_ascii_digit);
        (1..=most_digits).contains(&digits.len()).then(|| iso::number(digits))?.zip(Some(digits.len()))
    }

    /// The place, from 1, of the name of which at least three letters come next.
    fn name(&mut self, names: impl IntoIterator<Item = &'static str>) -> Option<u32> {
        let word = self.take_while(u8::is_ascii_alphabetic);
        let is_it = |name: &str| {
            name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        (word.len() >= 3).then(|| names.into_iter().position(is_it))?.map(|place| place as u32 + 1)
    }

    fn part(&mut self) -> Option<DatePart> {
        let Some((value, digits)) = self.attempt(|text| text.number(4)) else {
            let months = (1..=12).flat_map(Month::try_from).map(|month| month.name());
            return self.name(months).map(DatePart::Month);
        };
        self.skip(&["st", "nd", "rd", "th"]);
        Some(DatePart::Number { value, digits })
    }

    fn clock(&mut self) -> Option<NaiveTime> {
        let sixtieths = |text: &mut Self| text.skip(&[":"]).then(|| text.number(2))?.filter(|n| n.1 == 2);
        let (mut hour, _) = self.number(2)?;
        let (minute, _) = sixtieths(self)?;
        let (second, _) = self.attempt(sixtieths).unwrap_or_default();
        let fraction = self.attempt(|text| text.skip(&[".", ","]).then(|| text.number(9))?);
        let nanoseconds = fraction.map_or(0, |(value, digits)| value * 10u32.pow(9 - digits as u32));
        // Newer locales put a narrow space before AM.
        self.skip(&[" ", "\u{202f}"]);
        for (words, start) in [(["am", "a.m."], 0), (["pm", "p.m."], 12)] {
            if self.skip(&words) {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + start)?;
            }
        }
        NaiveTime::from_hms_nano_opt(hour, minute, second, nanoseconds)
    }

    /// A zone that ends the text, as ISO 8601 writes it.
    fn zone(mut self) -> Option<&'a str> {
        self.skip(&[" "]);
        let is_named = self.skip(&["utc", "gmt"]);
        let zone = if is_named && self.0.is_empty() { b"Z" } else { self.0 };
        iso::offset_seconds(zone).and(str::from_utf8(zone).ok())
    }
}

/// A date, perhaps with a time, whose day and month may yet have to be told apart.
pub struct WrittenDate<'a> {
    text: &'a [u8],
    /// The date if the day comes first, and if the month does.
    dates: [Option<NaiveDate>; 2],
    /// Whether both are numbers that come before the year.
    pub has_order: bool,
    /// Nobody puts the month first among dots.
    is_dotted: bool,
    /// The first and the last number of a date like `26/01/05`, either of which could be the year.
    short_ends: Option<[u32; 2]>,
    clock: NaiveTime,
    zone: &'a str,
}

impl<'a> WrittenDate<'a> {
    pub fn read(cell: &'a [u8]) -> Option<Self> {
        use DatePart::{Month, Number};
        let mut text = Scanner(cell.trim_ascii());
        text.attempt(|text| text.name(WEEKDAYS).map(|_| text.gap()));
        let (first, gap, second, next_gap) = (text.part()?, text.gap(), text.part()?, text.gap());
        // C's `ctime` puts the clock before the year.
        let early_clock = text.attempt(Scanner::clock);
        let third = text.part()?;
        let late_clock =
            text.attempt(|text| text.skip(&[" at ", ", ", " ", "T", ":"]).then(|| text.clock())?);
        let clock = early_clock.or(late_clock);
        let zone = if clock.is_some() { text.zone()? } else { text.0.is_empty().then_some("")? };

        let year = |part: DatePart| match part {
            Number { value, digits: 4 } => Some(value),
            Number { value, digits: 2 } => Some(value + if value < FIRST_SHORT_YEAR { 2000 } else { 1900 }),
            _ => None,
        };
        let date = |year: u32, month, day| NaiveDate::from_ymd_opt(year as i32, month, day);
        let mut short_ends = None;
        let has_order = matches!((first, second), (Number { digits: ..=2, .. }, Number { .. }));
        let dates = match (first, second, third) {
            (Number { value, digits: 4 }, Month(month), Number { value: day, digits: ..=2 }) => {
                [date(value, month, day); 2]
            }
            (Number { value: day, digits: ..=2 }, Month(month), _)
            | (Month(month), Number { value: day, digits: ..=2 }, _) => [date(year(third)?, month, day); 2],
            _ if gap != next_gap || !matches!(gap, b"/" | b"." | b"-") => return None,
            (
                Number { value: a, digits: a_digits },
                Number { value: b, digits: b_digits @ ..=2 },
                Number { value: c, digits: c_digits },
            ) => match (a_digits, c_digits) {
                // Versions, such as 2026.1.5 and 1.2.26, are no dates.
                (_, ..=2) if gap == b"." && a_digits.min(b_digits).min(c_digits) < 2 => return None,
                (4, ..=2) => [date(a, b, c); 2],
                (..=2, _) => {
                    short_ends = (a_digits == 2 && date(year(first)?, b, c).is_some()).then_some([a, c]);
                    [date(year(third)?, b, a), date(year(third)?, a, b)]
                }
                _ => return None,
            },
            _ => return None,
        };
        let clock = clock.unwrap_or_default();
        let date = Self { text: cell, dates, has_order, is_dotted: gap == b".", short_ends, clock, zone };
        (dates != [None; 2]).then_some(date)
    }

    /// The same in ISO 8601, or what is in doubt. `order` is asked only if it matters.
    pub fn in_iso(&self, order: impl FnOnce() -> Option<DateOrder>) -> Result<String, String> {
        let refusal = |doubt: &str| format!("'{}' {doubt}", String::from_utf8_lossy(self.text));
        let [day_first, month_first] = self.dates;
        let date = match day_first == month_first {
            true => day_first,
            false => self.dates[order().ok_or_else(|| refusal(AMBIGUOUS))? as usize],
        };
        let date = date.ok_or_else(|| refusal(REORDERED))?;
        Ok(format!("{}{}", NaiveDateTime::new(date, self.clock), self.zone))
    }
}

const REORDERED: &str = "has its day and month in another order than the rows before; write them alike";
const AMBIGUOUS: &str = "could be more than one date, and no other row tells which; write it like 2014-10-21, \
    read the file with date_order=\"dmy\" or \"mdy\", or name the column in categorical= if it is no time";

/// The order that some cells settle. Cells that are no dates say nothing.
pub fn order_of<'a>(cells: impl Iterator<Item = &'a [u8]>) -> Option<DateOrder> {
    let mut found = None;
    let mut is_dotted = false;
    let mut may_start_with_years = true;
    let mut ranges = [(u32::MAX, 0); 2];
    for date in cells.filter(|cell| iso::parse(cell).is_none()).filter_map(WrittenDate::read) {
        found = found.or(match date.dates {
            [_, None] => Some(DateOrder::DayFirst),
            [None, _] => Some(DateOrder::MonthFirst),
            _ => None,
        });
        is_dotted |= date.is_dotted;
        may_start_with_years &= date.short_ends.is_some();
        if found.is_some() && !may_start_with_years {
            return found;
        }
        for ((low, high), end) in ranges.iter_mut().zip(date.short_ends.into_iter().flatten()) {
            (*low, *high) = (end.min(*low), end.max(*high));
        }
    }
    // Days vary more than years do.
    let [first, last] = ranges.map(|(low, high)| high.saturating_sub(low));
    let ends_with_years = !may_start_with_years || first > last;
    found.or(is_dotted.then_some(DateOrder::DayFirst)).filter(|_| ends_with_years)
}
