//! A list. For each address in its text, the verdict must agree with the lines that explain it.

#![no_main]

use bloomgate::list::{Action, List};
use bloomgate::policy::Policy;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = List::read("input", Action::Allow, input);
    let Ok(list) = List::read("input", Action::Block, input) else {
        return;
    };
    let policy = Policy::new([list]).unwrap();
    let text = String::from_utf8_lossy(input);
    let words = text.split(|letter: char| !letter.is_ascii_hexdigit() && !".:".contains(letter));
    for address in words.filter_map(|word| word.parse().ok()) {
        assert_eq!(
            policy.blocks(address),
            !policy.explain(address).is_empty(),
            "{address}"
        );
    }
});
