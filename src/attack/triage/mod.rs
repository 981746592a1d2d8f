//! Finds the attacks in captures, with no threshold.

mod find;
mod rises;
#[cfg(test)]
mod tests;
