//! The fenced blocks of the README and the manual, as a script.

pub struct Block {
    /// What follows the opening fence, like `sh`.
    pub kind: String,
    pub text: String,
}

pub fn blocks_of(page: &str) -> Vec<Block> {
    let page = std::fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fenced = page
        .split("```")
        .skip(1)
        .step_by(2)
        .map(|block| block.split_once('\n').unwrap());
    fenced
        .map(|(kind, text)| Block {
            kind: kind.into(),
            text: text.into(),
        })
        .collect()
}

/// Stops at the first failure, and has the built program stand for the installed one. A
/// measurement is cut short, and may come out either way.
pub fn prelude() -> String {
    format!(
        r#"set -eo pipefail
ln -s . pcaps
PATH=$(dirname {0}):$PATH
bloomgate() {{
  if [ "$1" = bench ]; then
    {0} "$@" --duration 5ms --repeat 1 --packets 999 --entries 9 --frame-size 9216 || [ $? = 1 ]
  else
    {0} "$@"
  fi
}}
cargo() {{ if [ "$1" = run ]; then bloomgate "${{@:4}}"; fi; }}
"#,
        super::BLOOMGATE
    )
}
