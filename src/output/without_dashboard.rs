//! The dashboard in a build without the `dashboard` feature, which never opens.

use std::io;
use std::time::Duration;

use super::console::Input;
use super::rates::Rates;
use super::screen::Screen;

pub(crate) enum Dashboard {}

impl Dashboard {
    pub fn open() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn input(&self, _: Duration) -> io::Result<Input> {
        match *self {}
    }

    pub fn draw(&mut self, _: &Screen, _: &Rates) -> io::Result<()> {
        match *self {}
    }
}
