//! Tests through the public API and the command line, one module for each behaviour.

mod ageing;
mod bad_input;
mod click_logs;
mod commands;
mod crashes;
mod damage;
mod following;
mod ftrl;
mod imports;
mod keyed;
mod keyed_model;
mod kit;
mod model;
mod paddle_recordings;
mod randomness;
mod real_data;
mod saves;
mod serving;
mod support;
mod tags;
mod tiers;
