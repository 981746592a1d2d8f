//! The `bloomgate` command.

fn main() -> std::process::ExitCode {
    bloomgate::cli::main()
}
