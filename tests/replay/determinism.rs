use crate::common::{Engine, Guest};

const FLAGS: [&str; 6] = ["-smp", "2", "-icount", "shift=2,sleep=off", "-rtc", "base=2020-01-01,clock=vm"];

fn transcript(engine: Engine, flags: &[&str]) -> String {
    Guest::bare(engine, "repeatable", &[]).args(FLAGS).args(flags.iter().copied()).passes().console
}

fn value(console: &str, name: &str) -> u64 {
    let digits = console.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    u64::from_str_radix(digits, 16).unwrap()
}

#[test]
fn a_run_is_the_same_whatever_is_compiled() {
    let interpreted = transcript(Engine::Interpreter, &[]);
    for accel in ["tcg", "tcg,hot=0", "tcg,hot=200,tb-size=1"] {
        assert_eq!(transcript(Engine::Jit, &["-accel", accel]), interpreted, "with -accel {accel}");
    }
    assert_eq!(value(&interpreted, "nanoseconds per instruction"), 4);
    assert_eq!(value(&interpreted, "seconds"), 1_577_836_800 + 3600);
}

#[test]
fn another_seed_gives_another_interleaving_and_other_random_bytes() {
    let [one, two] = ["1", "2"].map(|seed| transcript(Engine::Jit, &["-seed", seed]));
    assert_ne!(value(&one, "count"), value(&two, "count"));
    assert_ne!(value(&one, "random"), value(&two, "random"));
}

#[test]
fn the_other_guests_pass_in_the_same_number_of_instructions_on_both_engines() {
    for program in ["code_changes", "harts", "interrupts", "paging", "pmp", "reboot"] {
        let [compiled, interpreted] = [Engine::Jit, Engine::Interpreter].map(|engine| {
            let flags = ["-smp", "4", "-icount", "shift=3", "-accel", "tcg,stats=on"];
            let console = Guest::bare(engine, program, &[]).args(flags).passes().console;
            console
                .split_once("instructions  ")
                .and_then(|(_, rest)| rest.split_whitespace().next())
                .unwrap()
                .to_owned()
        });
        assert_eq!(compiled, interpreted, "in {program}");
    }
}

#[test]
fn input_wakes_a_machine_whose_idle_time_follows_the_hosts() {
    Guest::bare(Engine::Jit, "console", &[]).args(["-icount", "shift=0,sleep=on"]).passes();
}
