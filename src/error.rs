//! The one error type of the core.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A value, setting or file that cannot be used. The text names it and the cure.
    #[error("{0}")]
    Invalid(String),
    /// A column or a setting of a type that cannot be used.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cancelled")]
    Cancelled,
}

impl Error {
    /// Whether the same input would fail again.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::Unsupported(_))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An [`Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => {
        $crate::error::Error::Invalid(format!($($message)+))
    };
}
pub(crate) use invalid;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)+));
        }
    };
}
pub(crate) use ensure;

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        invalid!("the Arrow data cannot be read: {error}")
    }
}

/// A count for a message, with commas between the thousands.
pub fn counted(count: usize) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", counted(thousands), count % 1000),
    }
}

/// The first few of some values, for a message.
pub fn shortened(values: impl IntoIterator<Item = String>, most: usize) -> String {
    let mut values = values.into_iter();
    let shown: Vec<String> = values.by_ref().take(most).map(|text| text.chars().take(60).collect()).collect();
    shown.join(", ") + if values.next().is_some() { ", ..." } else { "" }
}
