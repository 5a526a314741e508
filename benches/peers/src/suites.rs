//! The named sets of problems.

use anydnn_cli::arguments::Arguments;
use anydnn_cli::case::Case;
use anyhow::{Context, Result};

/// Each suite's name and arguments. `@name` is a file of `benches/suites`.
pub const SUITES: &[(&str, &str)] = &[
    ("headline", "--conv UNBIASED LAST HEADLINE"),
    ("headline-deconv", "--deconv UNBIASED LAST HEADLINE"),
    ("headline-bias", "--conv PASSES LAST HEADLINE --deconv PASSES LAST HEADLINE"),
    (
        "headline-bf16",
        "--conv PASSES --dt=bf16 LAST HEADLINE --deconv PASSES --dt=bf16 LAST HEADLINE",
    ),
    ("depthwise", "--conv PASSES LAST @depthwise"),
    ("depthwise-any", "--conv PASSES @depthwise"),
    ("depthwise-8c", "--conv PASSES --stag=aBx8b --dtag=aBx8b @depthwise"),
    ("depthwise-16c", "--conv PASSES --stag=aBx16b --dtag=aBx16b @depthwise"),
    ("depthwise-plain", "--conv PASSES --stag=abx --dtag=abx @depthwise"),
    (
        "reorder",
        "--reorder --stag=abcd --dtag=acdb,aBcd16b 96x960x7x7 --stag=acdb,aBcd16b --dtag=abcd 96x960x7x7",
    ),
    ("matmul", "--matmul --stag=abx --wtag=abx --dtag=abx @matmul"),
    ("matmul-packed", "--matmul --stag=abx --dtag=abx @matmul"),
    ("matmul-bf16", "--matmul --dt=bf16 --stag=abx --wtag=abx --dtag=abx @matmul"),
    ("overhead", "--matmul"),
    ("conv", "--conv PASSES LAST @conv"),
    ("conv-any", "--conv PASSES @conv"),
    ("conv-plain", "--conv PASSES --stag=abx --dtag=abx @conv"),
    ("conv-bf16", "--conv PASSES --dt=bf16 LAST @conv"),
    ("conv-8c", "--conv PASSES --stag=aBx8b --dtag=aBx8b @conv"),
    ("conv-16c", "--conv PASSES --stag=aBx16b --dtag=aBx16b @conv"),
    ("deconv", "--deconv UNBIASED LAST @deconv"),
    ("deconv-any", "--deconv UNBIASED @deconv"),
    ("deconv-plain", "--deconv UNBIASED --stag=abx --dtag=abx @deconv"),
    ("deconv-bf16", "--deconv UNBIASED --dt=bf16 LAST @deconv"),
    ("deconv-8c", "--deconv UNBIASED --stag=aBx8b --dtag=aBx8b @deconv"),
    ("deconv-16c", "--deconv UNBIASED --stag=aBx16b --dtag=aBx16b @deconv"),
    ("zoo-conv", "--conv PASSES LAST @zoo-conv"),
    ("zoo-matmul", "--matmul --stag=abx --wtag=abx --dtag=abx @zoo-matmul"),
    ("zoo-conv-int8", "--conv INT8 LAST @zoo-conv"),
    ("zoo-matmul-int8", "--matmul INT8 --stag=abx --dtag=abx @zoo-matmul"),
    ("deconv-int8", "--deconv INT8 LAST @deconv"),
    ("conv-f16", "--conv PASSES --dt=f16 LAST @conv @depthwise"),
    ("matmul-f16", "--matmul --dt=f16 --stag=abx --wtag=abx --dtag=abx @matmul"),
    ("decode-16", "--matmul --dt=f32:bf16:f32,f32:f16:f32 --wtag=any,ba @decode"),
    (
        "decode-int8",
        "--matmul --dt=f32:s8:f32 --attr-scales=wei:per_oc,wei:per_ocic:f32:32x1 @decode",
    ),
];

fn expand(word: &str) -> Vec<String> {
    match word {
        "PASSES" => vec!["--dir=FWD_B,BWD_D,BWD_WB".into()],
        // A bias makes oneDNN's deconvolution several times slower, which says little about either kernel.
        "UNBIASED" => vec!["--dir=FWD_D,BWD_D,BWD_W".into()],
        "INT8" => vec!["--dt=u8:s8:u8".into(), "--attr-scales=wei:per_oc".into()],
        "LAST" => vec!["--stag=axb".into(), "--dtag=axb".into()],
        "HEADLINE" => vec![format!("{}n\"headline\"", anydnn_cli::run::HEADLINE)],
        _ => vec![match word.strip_prefix('@') {
            Some(name) => format!("--batch={}/../suites/{name}.txt", env!("CARGO_MANIFEST_DIR")),
            None => word.into(),
        }],
    }
}

/// The titles and cases that `words` ask for.
pub fn select(words: &[String]) -> Result<Vec<(String, Vec<Case>)>> {
    if words.first().is_some_and(|word| word.starts_with("--")) {
        return Ok(vec![("custom".into(), Arguments::parse(words)?.cases)]);
    }
    let all: Vec<String> = SUITES.iter().map(|suite| suite.0.into()).collect();
    let suite = |name: &String| {
        let (_, arguments) = SUITES
            .iter()
            .find(|suite| suite.0 == name)
            .with_context(|| format!("there is no suite {name:?}"))?;
        Ok((
            name.clone(),
            Arguments::parse(&arguments.split(' ').flat_map(expand).collect::<Vec<_>>())?.cases,
        ))
    };
    if words.is_empty() { &all[..] } else { words }.iter().map(suite).collect()
}
