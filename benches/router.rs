//! Times a verdict by the router's rules, on prompts that each go through all of them.

use std::hint::black_box;
use std::time::Instant;

use callsheet::Settings;

const ROUNDS: u32 = 20_000;

fn main() -> callsheet::Result<()> {
    let settings = Settings::from_toml("")?;
    let english =
        "The nightly job in src/lib.rs stops after a while, and nobody here knows the cause. ";
    let russian = "Ночная задача через некоторое время останавливается, и никто не знает причину. ";
    println!("| prompt | characters | µs |\n|---|--:|--:|");
    for (name, sentence) in [("English", english), ("Russian", russian)] {
        for characters in [80, 800, 8000] {
            let prompt: String = sentence.chars().cycle().take(characters).collect();
            let began = Instant::now();
            for _ in 0..ROUNDS {
                black_box(settings.escalates(black_box(&prompt)));
            }
            let each = began.elapsed().as_secs_f64() * 1e6 / f64::from(ROUNDS);
            println!("| {name} | {characters} | {each:.1} |");
        }
    }
    Ok(())
}
