#![no_main]

use emberkv_api::{Typed, kit::fuzz_accessor};

libfuzzer_sys::fuzz_target!(|data| fuzz_accessor(&Typed::<rmpv::Value>::default(), data));
