//! The server as a program of its own, with no Python.

fn main() -> std::process::ExitCode {
    manyhot::server::main(std::env::args_os()).into()
}
