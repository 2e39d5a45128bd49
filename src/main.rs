//! The `goalc` command.

fn main() -> std::process::ExitCode {
    goalc::cli::run(std::env::args_os()).into()
}
