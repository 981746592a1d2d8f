//! The crate's one error type.

use std::{fmt, io};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, worded for the person who has to fix it: where it happened, why, and what to try.
#[derive(Debug, Clone)]
pub struct Error {
    message: String,
    closed_pipe: bool,
}

impl Error {
    /// An error with this message, for use in a [`Source`](crate::capture::Source) of your own.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            closed_pipe: false,
        }
    }

    /// Whether whoever read our output has gone away, which is no fault.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.closed_pipe
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Says where a lower-level error happened.
pub(crate) trait Context<T> {
    fn at(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn at(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let mut chain =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
                    error.source()
                });
            let closed_pipe = chain.any(|cause| match cause.downcast_ref::<io::Error>() {
                Some(io) => io.kind() == io::ErrorKind::BrokenPipe,
                None => cause.downcast_ref().is_some_and(Error::is_closed_pipe),
            });
            let mut message = format!("{place}: {error}");
            for cause in std::iter::successors(error.source(), |error| error.source())
                .map(ToString::to_string)
            {
                if !message.contains(&cause) {
                    message = format!("{message}: {cause}");
                }
            }
            Error {
                message,
                closed_pipe,
            }
        })
    }
}

/// Returns early with a formatted [`Error`].
macro_rules! bail {
    ($($argument:tt)*) => {
        return Err($crate::Error::new(format!($($argument)*)))
    };
}
pub(crate) use bail;
