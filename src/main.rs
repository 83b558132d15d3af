//! The `emberkv` command, with the built-in accessors.

fn main() -> std::process::ExitCode {
    emberkv::cli::run(emberkv::cli::Registry::builtin())
}
