#![no_main]

use emberkv::{Typed, kit::fuzz_accessor};

libfuzzer_sys::fuzz_target!(|data| fuzz_accessor(&Typed::<rmpv::Value>::default(), data));
