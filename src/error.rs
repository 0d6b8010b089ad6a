//! The one error type of the core.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A value, setting or file that cannot be used. The text names it and the cure.
    #[error("{0}")]
    Invalid(String),
    /// A column of a type that cannot be used.
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("cancelled")]
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Invalid(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::Invalid(format!("the Arrow data cannot be read: {error}"))
    }
}
