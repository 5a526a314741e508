//! Runs a pass of any primitive on poisoned memory, and works out its right values.

use anydnn::memory::{DType, Layout};
use anydnn::primitive::PlanInfo;

use crate::common::Guarded;

/// How to run a problem.
#[derive(Clone, Debug)]
pub struct Setup {
    pub input: DType,
    pub output: DType,
    pub bias: Option<DType>,
    /// Of the source, the weights and the destination.
    pub layouts: [Layout; 3],
}

impl Setup {
    pub fn of(dtype: DType) -> Setup {
        Setup { input: dtype, output: dtype, bias: Some(dtype), layouts: Default::default() }
    }
}

/// One pass's outputs, each with its right values.
pub struct Outcome {
    pub info: PlanInfo,
    pub outputs: Vec<(Guarded, Vec<f64>)>,
    /// How many times smaller the post-ops made the values. A clip does not shrink their errors.
    pub shrinkage: f64,
}

impl Outcome {
    #[track_caller]
    pub fn check(&self) {
        let tolerance = if self.info.kernel() == "winograd" { 1e-4 } else { 1e-5 };
        let tolerance = tolerance * self.shrinkage.max(1.0);
        self.outputs
            .iter()
            .for_each(|(actual, expected)| actual.assert_near(expected, tolerance, &self.info));
    }
}

macro_rules! configured {
    ($builder:expr, $setup:expr, $isa:expr) => {{
        let [src, weights, dst] = $setup.layouts.clone();
        $builder
            .dtype($setup.input)
            .output_dtype($setup.output)
            .src(src)
            .weights(weights)
            .dst(dst)
            .max_isa($isa)
    }};
}
pub(crate) use configured;

/// `$reference` takes the source, the weights and the bias.
macro_rules! forward {
    ($builder:expr, $dims:expr, $setup:expr, $recipe:expr, $isa:expr, $reference:expr) => {{
        use $crate::common::{Guarded, scratch};
        let dims: Vec<usize> = $dims;
        let (steps, operands, sums) = $recipe.map(|recipe| recipe.build(&dims)).unwrap_or_default();
        let builder = $crate::passes::configured!($builder, $setup, $isa).post_ops(steps.clone());
        let plan = $setup
            .bias
            .into_iter()
            .fold(builder, |builder, dtype| builder.bias(dtype))
            .plan()
            .unwrap();
        assert_eq!(plan.info().isa(), $isa);
        let (src, weights) =
            (Guarded::random(plan.src_desc(), 1), Guarded::random(plan.weights_desc(), 2));
        let bias = plan.bias_desc().map(|desc| Guarded::random(desc, 3));
        let operands: Vec<_> =
            operands.iter().zip(10..).map(|(desc, seed)| Guarded::random(desc, seed)).collect();
        let (mut dst, before) = if sums {
            Guarded::random(plan.dst_desc(), 4)
        } else {
            (Guarded::poisoned(plan.dst_desc()), vec![])
        };
        let (views, mut scratch) = (
            operands.iter().map(|operand| operand.0.view()).collect::<Vec<_>>(),
            scratch(plan.info()),
        );
        let extras = anydnn::primitive::Extras::new().operands(&views).scratch(&mut scratch);
        plan.execute_with(
            src.0.view(),
            weights.0.view(),
            bias.as_ref().map(|bias| bias.0.view()),
            dst.view_mut(),
            extras,
        )
        .unwrap();

        let mut expected = $reference(&src.1, &weights.1, bias.as_ref().map(|bias| &bias.1[..]));
        let operands: Vec<_> = operands.iter().map(|operand| &operand.1[..]).collect();
        let sum_size = $crate::common::magnitude(&expected);
        anydnn::reference::post_ops(&steps, &mut expected, &dims, &before, &operands).unwrap();
        let shrinkage = sum_size / $crate::common::magnitude(&expected);
        let outputs = vec![(dst, expected)];
        $crate::passes::Outcome { info: plan.info().clone(), outputs, shrinkage }
    }};
}
pub(crate) use forward;

macro_rules! all_passes {
    ($layer:expr, $setup:expr, $recipe:expr, $isa:expr, $channel_axis:expr, [$forward:ident, $data:ident, $weights:ident]) => {{
        use anydnn::primitive::Extras;
        use anydnn::reference;
        use $crate::common::{Guarded, scratch};
        use $crate::passes::{configured, forward};
        let dims = $layer.dst_dims().unwrap();
        let right = |src: &[f32], weights: &[f32], bias: Option<&[f32]>| {
            reference::$forward($layer, src, weights, bias).unwrap()
        };
        let forward = forward!($layer.forward(), dims.clone(), $setup, $recipe, $isa, right);

        let plan = configured!($layer.backward_data(), $setup, $isa).plan().unwrap();
        let (diff_dst, weights) =
            (Guarded::random(plan.dst_desc(), 5), Guarded::random(plan.weights_desc(), 2));
        let (mut diff_src, mut bytes) = (Guarded::poisoned(plan.src_desc()), scratch(plan.info()));
        plan.execute_with(
            diff_dst.0.view(),
            weights.0.view(),
            diff_src.view_mut(),
            Extras::new().scratch(&mut bytes),
        )
        .unwrap();
        let outputs = vec![(diff_src, reference::$data($layer, &diff_dst.1, &weights.1).unwrap())];
        let backward_data = Outcome { info: plan.info().clone(), outputs, shrinkage: 1.0 };

        let builder = configured!($layer.backward_weights(), $setup, $isa);
        let plan = $setup
            .bias
            .into_iter()
            .fold(builder, |builder, dtype| builder.bias(dtype))
            .plan()
            .unwrap();
        let (src, mut bytes) = (Guarded::random(plan.src_desc(), 1), scratch(plan.info()));
        let (mut diff_weights, mut diff_bias) =
            (Guarded::poisoned(plan.weights_desc()), plan.bias_desc().map(Guarded::poisoned));
        let (bias, extras) =
            (diff_bias.as_mut().map(Guarded::view_mut), Extras::new().scratch(&mut bytes));
        plan.execute_with(src.0.view(), diff_dst.0.view(), diff_weights.view_mut(), bias, extras)
            .unwrap();
        let mut outputs =
            vec![(diff_weights, reference::$weights($layer, &src.1, &diff_dst.1).unwrap())];
        outputs.extend(diff_bias.map(|bias| {
            (bias, reference::bias_gradient(&diff_dst.1, &dims, $channel_axis).unwrap())
        }));
        [forward, backward_data, Outcome { info: plan.info().clone(), outputs, shrinkage: 1.0 }]
    }};
}
pub(crate) use all_passes;
