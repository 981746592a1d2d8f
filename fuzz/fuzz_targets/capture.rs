//! A capture file.

#![no_main]

use bloomgate::capture::{CaptureFiles, Progress, Source};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut files = CaptureFiles::new();
    files.add_reader("input", std::io::Cursor::new(input.to_vec()));
    while let Ok(Progress::More | Progress::Idle) = files.read(&mut |batch| {
        for frame in batch.frames() {
            bloomgate::internals::parse_every_way(frame.link, frame.data);
        }
    }) {}
});
