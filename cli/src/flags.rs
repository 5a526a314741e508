//! benchdnn's flags that we accept without acting on them, and those whose problems we cannot run.

use anyhow::{Result, ensure};

use crate::lacking::need;

/// The values that a flag may have.
#[derive(Clone, Copy)]
enum Values {
    OneOf(&'static [&'static str]),
    /// One or more, with colons between them.
    Numbers,
    Any,
}

const BOOL: Values = Values::OneOf(&["true", "false", "1", "0"]);

/// These change no result of ours. We always sum in f32 or i32, which every `fpmath` and accumulation mode allows, and
/// are always deterministic. Plans are cheap, so sizes that come at run time are simply planned for.
const HARMLESS: &[(&str, Values)] = &[
    ("allow-enum-tags-only", BOOL),
    ("attr-acc-mode", Values::OneOf(&["strict", "relaxed", "any", "f32", "s32", "f16"])),
    ("attr-deterministic", BOOL),
    ("attr-fpmath", Values::OneOf(&["strict", "bf16", "f16", "tf32", "any"])),
    ("attr-same-pd-check", BOOL),
    ("attr-scratchpad", Values::OneOf(&["library", "user"])),
    ("canonical", BOOL),
    // No problem ever runs on the reference.
    ("check-ref-impl", Values::Any),
    ("cpu-isa-hints", Values::OneOf(&["none", "no_hints", "prefer_ymm"])),
    ("ctx-init", Values::Any),
    ("execution-mode", Values::OneOf(&["direct", "graph"])),
    ("fast-ref", BOOL),
    ("fast-ref-gpu", BOOL),
    ("mem-check", BOOL),
    ("memory-kind", Values::Any),
    ("mode-modifier", Values::Any),
    ("num-streams", Values::Numbers),
    ("perf-template", Values::Any),
    ("runtime-dim-mask", Values::Numbers),
    ("runtime_dim_mask", Values::Numbers),
    ("runtime_dims_masks", Values::Numbers),
    ("stream-kind", Values::Any),
    ("summary", Values::Any),
    ("verbose", Values::Numbers),
];

/// Checks the values of `--name` if it is such a flag, and says whether it is.
pub fn accept(name: &str, values: &str) -> Result<bool> {
    let Some(&(_, allowed)) = HARMLESS.iter().find(|flag| flag.0 == name) else { return Ok(false) };
    for value in values.split(',').filter(|value| !value.is_empty()) {
        match allowed {
            Values::OneOf(names) => {
                // `--attr-fpmath` has a second part, which lets it apply to integers.
                let first =
                    value.split(':').next().filter(|_| name == "attr-fpmath").unwrap_or(value);
                let is_known = names.iter().any(|name| name.eq_ignore_ascii_case(first));
                ensure!(is_known, "--{name}: expected one of {}, got {value:?}", names.join(", "));
            }
            Values::Numbers => {
                let are_numbers =
                    value.split(':').all(|part| part.bytes().all(|byte| byte.is_ascii_digit()));
                ensure!(are_numbers, "--{name}: expected a number, got {value:?}");
            }
            Values::Any => {}
        }
    }
    Ok(true)
}

/// Flags that we can obey only if they ask for nothing, each with what it stands for.
pub const BEYOND_US: &[(&str, &str)] = &[
    ("attr-dropout", "dropout"),
    ("attr-precomputed-reductions", "a precomputed reduction"),
    ("attr-rounding-mode", "stochastic rounding"),
    ("buffer-prefix", "loading buffers, which --load does,"),
    ("cold-cache", "timing with cold caches"),
    ("cross-engine", "a GPU"),
    ("ctx-exe", "a count of threads, which RAYON_NUM_THREADS sets,"),
    ("encoding", "a sparse encoding"),
    ("engine", "a GPU"),
    ("grouped", "a grouped product"),
    ("oflag", "a compensation buffer, which our prepared weights have inside,"),
];

/// Fails if `value` of one of [`BEYOND_US`] asks for something.
pub fn check_beyond_us(name: &str, what: &str, value: &str) -> Result<()> {
    let value = value.to_ascii_lowercase();
    let asks_nothing = match name {
        "attr-dropout" => {
            value.split(':').next().and_then(|probability| probability.parse().ok()) == Some(0.0)
        }
        "attr-rounding-mode" => value.split('+').all(|entry| entry.ends_with(":environment")),
        "ctx-exe" => value == "auto",
        "encoding" => value.split(':').all(str::is_empty),
        "engine" => value == "cpu" || value == "cpu:0",
        _ => value == "none",
    };
    need!(asks_nothing, "{what} is not supported");
    Ok(())
}
