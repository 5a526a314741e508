//! Every operator, in tiny models with ONNX Runtime's results, which `scripts/make_operator_fixtures.py` wrote.

use std::collections::BTreeMap;
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use anydnn::checkpoint::load_tensors_bytes;
use anydnn::graph::{Model, Outputs};
use anydnn::memory::DType;
use anydnn::{Tensor, onnx};
use proptest::prelude::*;
use proptest::sample::Index;

use super::fixture;
use super::text::{Text, graph, random};
use crate::common::cases;

/// Of the finite differences. The script has seen that no case has a kink so near its inputs.
const STEP: f32 = 1.0 / 512.0;

type Tensors = BTreeMap<String, Tensor>;
type Outcome = Result<(), Box<dyn Error>>;

#[derive(Default)]
struct Case {
    model: Vec<u8>,
    /// All integers are i64 here. The model's ports have their real types.
    inputs: Tensors,
    outputs: Tensors,
    /// The last operator, after fusion.
    fused: Option<String>,
    is_differentiable: bool,
}

static CASES: LazyLock<BTreeMap<String, Case>> = LazyLock::new(|| {
    let bytes = |tensor: &Tensor| {
        Vec::from_iter(tensor.to_vec::<i64>().unwrap().into_iter().map(|byte| byte as u8))
    };
    let mut all = BTreeMap::<String, Case>::new();
    for (key, tensor) in load_tensors_bytes(&fixture("operators.safetensors")).unwrap() {
        let parts = Vec::from_iter(key.split('/'));
        let case = all.entry(parts[0].into()).or_default();
        match parts[1..] {
            ["model"] => case.model = bytes(&tensor),
            ["input", name] => drop(case.inputs.insert(name.into(), tensor)),
            ["output", name] => drop(case.outputs.insert(name.into(), tensor)),
            ["fused"] => case.fused = Some(String::from_utf8(bytes(&tensor)).unwrap()),
            ["differentiable"] => case.is_differentiable = true,
            _ => panic!("{key}"),
        }
    }
    assert!(all.len() > 300 && all.values().filter(|case| case.is_differentiable).count() > 200);
    all
});

/// Fails with all the cases that do.
fn assert_all(check: impl Fn(&Case) -> Outcome) {
    let failures = Vec::from_iter(CASES.iter().filter_map(|(name, case)| {
        let outcome = catch_unwind(AssertUnwindSafe(|| check(case)));
        let error = outcome.unwrap_or_else(|_| Err("it panicked".into())).err()?;
        Some(format!("{name}: {error}"))
    }));
    assert!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(problem().into()) }
}

fn is_close(actual: f32, expected: f32, tolerance: f32) -> bool {
    if expected.is_finite() {
        (actual - expected).abs() <= tolerance * expected.abs().max(1.0)
    } else {
        actual == expected || actual.is_nan() && expected.is_nan()
    }
}

fn compare_floats(name: &str, actual: &[f32], expected: &[f32], tolerance: f32) -> Outcome {
    let agree = actual.len() == expected.len()
        && actual.iter().zip(expected).all(|(&a, &b)| is_close(a, b, tolerance));
    require(agree, || format!("{name} is {actual:?}, not {expected:?}"))
}

impl Case {
    fn compare(&self, model: &Model, outputs: anydnn::Result<Outputs>) -> Outcome {
        let outputs = outputs?;
        require(outputs.iter().len() == self.outputs.len(), || "it has other outputs".into())?;
        for port in model.outputs() {
            let name = port.name();
            let (actual, expected) = (outputs.get(name)?, &self.outputs[name]);
            require(actual.dtype() == port.dtype() && actual.dims() == expected.dims(), || {
                format!("got {} {:?} for {port}", actual.dtype(), actual.dims())
            })?;
            if port.dtype().is_float() {
                compare_floats(name, &actual.to_vec::<f32>()?, &expected.to_vec::<f32>()?, 2e-5)?;
            } else {
                let (actual, expected) = (actual.to_vec::<i64>()?, expected.to_vec::<i64>()?);
                require(actual == expected, || format!("{name} is {actual:?}, not {expected:?}"))?;
            }
        }
        Ok(())
    }

    fn inputs_with(&self, change: impl Fn(&Tensor) -> Tensor) -> Tensors {
        self.inputs.iter().map(|(name, tensor)| (name.clone(), change(tensor))).collect()
    }
}

#[test]
fn results_are_onnx_runtimes() {
    assert_all(|case| {
        let model = onnx::load_bytes(&case.model)?;
        if let Some(fused) = &case.fused {
            let nodes = model.nodes()?;
            let is_fused = nodes.last().is_some_and(|node| node.operator() == fused.as_str());
            require(is_fused, || format!("{} does not end in {fused}", super::operators(&model)))?;
        }
        let check = |way: &str, model: &Model, outputs: anydnn::Result<Outputs>| {
            case.compare(model, outputs).map_err(|error| format!("{way}: {error}"))
        };
        check("row-major", &model, model.run(&case.inputs))?;
        let channels_last = case
            .inputs_with(|x| if x.rank() < 3 { x.clone() } else { x.to_layout("axb").unwrap() });
        check("channels last", &model, model.run(&channels_last))?;
        check("training", &model, model.run_with_grad(&case.inputs_with(Tensor::with_grad)))?;
        let again = onnx::load_bytes(&onnx::to_bytes(&model)?)?;
        require(again.outputs() == model.outputs(), || "its export has other outputs".into())?;
        check("exported", &again, again.run(&case.inputs))?;
        Ok(())
    });
}

/// A sum of all the floats, each with a weight of its own.
fn loss(outputs: &Outputs) -> anydnn::Result<Tensor> {
    let mut total = Tensor::new(0.0f32)?;
    for (name, y) in outputs.iter().filter(|(_, y)| y.dtype() == DType::F32) {
        total = (total + y.mul(&random(name, y.dims()))?.sum()?)?;
    }
    Ok(total)
}

#[test]
fn gradients_agree_with_finite_differences() {
    assert_all(|case| {
        if !case.is_differentiable {
            return Ok(());
        }
        let model = onnx::load_bytes(&case.model)?;
        let leaves = case.inputs_with(Tensor::with_grad);
        let total = loss(&model.run_with_grad(&leaves)?)?;
        // Steps, such as `Floor`, may have no gradient in place of zeros.
        if total.requires_grad() {
            total.backward()?;
        }
        for (name, x) in leaves.iter().filter(|(_, x)| x.dtype() == DType::F32) {
            let values = x.to_vec::<f32>()?;
            let moved = |at: usize, step: f32| -> anydnn::Result<f32> {
                let (mut inputs, mut values) = (case.inputs.clone(), values.clone());
                values[at] += step;
                inputs.insert(name.clone(), Tensor::from_vec(x.dims(), values)?);
                loss(&model.run(&inputs)?)?.item()
            };
            let mut slopes = Vec::new();
            for at in 0..values.len() {
                slopes.push((moved(at, STEP)? - moved(at, -STEP)?) / (2.0 * STEP));
            }
            let gradient = match x.grad() {
                Some(gradient) => gradient.to_vec::<f32>()?,
                None => vec![0.0; values.len()],
            };
            compare_floats(&format!("the gradient of {name}"), &gradient, &slopes, 5e-3)?;
        }
        Ok(())
    });
}

#[test]
fn random_operators_draw_anew_and_follow_their_seeds() {
    let full = |value: f32| Tensor::from_vec([2, 5000], vec![value; 10_000]).unwrap();
    let logits = Tensor::new([[0.25f32.ln(), 0.75f32.ln()]; 2]).unwrap();
    let any: fn(f32) -> bool = f32::is_finite;
    let in_range: fn(f32) -> bool = |value| (-1.0..=2.0).contains(&value);
    let is_bit: fn(f32) -> bool = |value| value == 0.0 || value == 1.0;
    let is_kept_or_not: fn(f32) -> bool = |value| value == 0.0 || value == 2.0;
    for (line, x, is_possible, mean, variance) in [
        ("RandomNormal() shape=[2,5000] mean=3.0 scale=0.5", full(0.0), any, 3.0f32, 0.25f32),
        ("RandomNormalLike(x)", full(0.0), any, 0.0, 1.0),
        ("RandomUniform() shape=[2,5000] low=-1.0 high=2.0", full(0.0), in_range, 0.5, 0.75),
        ("RandomUniformLike(x) low=-1.0 high=2.0", full(0.0), in_range, 0.5, 0.75),
        ("Bernoulli(x)", full(0.25), is_bit, 0.25, 0.1875),
        ("Multinomial(x) sample_size=5000", logits, is_bit, 0.75, 0.1875),
        ("Dropout(x, 0.5, training)", full(1.0), is_kept_or_not, 1.0, 1.0),
    ] {
        // All that it reads is constant, and still it must not be folded.
        let text = |seed: &str| {
            graph(&format!("drawn = {line} {seed}; y = Cast(drawn) to=1"))
                .stored("x", x.clone())
                .stored("training", Tensor::new(true).unwrap())
        };
        let two_runs = |text: Text| {
            let model = text.load().unwrap();
            [(); 2].map(|()| {
                let y = model.run(&text.inputs).unwrap()[0].clone();
                assert_eq!(y.dims(), [2, 5000], "{line}");
                y.to_vec::<f32>().unwrap()
            })
        };
        let [seed, other] = if line.starts_with("Dropout") {
            ["seed=1", "seed=2"]
        } else {
            ["seed=1.0", "seed=2.0"]
        };
        let runs = two_runs(text(seed));
        assert!(runs[0] != runs[1], "{line}: two runs");
        assert!(runs == two_runs(text(seed)), "{line}: the same seed");
        assert!(runs != two_runs(text(other)), "{line}: another seed");
        assert!(two_runs(text("")) != two_runs(text("")), "{line}: no seed");

        let values = runs.concat();
        assert!(values.iter().all(|&value| is_possible(value)), "{line}");
        let moment = |power: i32| {
            let sum: f32 = values.iter().map(|&value| (value - mean).powi(power)).sum();
            sum / values.len() as f32
        };
        let (first, second) = (moment(1), moment(2));
        assert!(
            first.abs() < 0.04 * variance.sqrt() && (second / variance - 1.0).abs() < 0.06,
            "{line}: {first} from the mean, and a variance of {second}"
        );
    }
}

proptest! {
    #![proptest_config(cases(3000))]

    #[test]
    fn a_changed_file_never_panics_the_loader(
        which in any::<Index>(),
        changes in prop::collection::vec((any::<Index>(), prop_oneof![0..8u8, any::<u8>()]), 1..4),
    ) {
        let mut bytes = CASES.values().nth(which.index(CASES.len())).unwrap().model.clone();
        for (place, byte) in changes {
            let at = place.index(bytes.len());
            bytes[at] = byte;
        }
        drop(onnx::load_bytes(&bytes));
    }
}
