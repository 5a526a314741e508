//! Phases are the products of the definition.

use anydnn_kernels::conv::{Axis, Direction, OutputRun, Phase};

/// Every (written position, read position, tap) that `phases` multiplies.
fn products(phases: &[Phase], written: usize) -> Vec<[usize; 3]> {
    let (mut products, mut positions) = (Vec::new(), Vec::new());
    for phase in phases {
        let runs = phase.runs(0..phase.dst.count);
        for (output, taps) in
            runs.flat_map(|OutputRun { outputs, taps }| outputs.map(move |at| (at, taps.clone())))
        {
            let at = phase.dst.at(output);
            positions.push(at);
            for tap in taps {
                products.push([at, phase.position(output, tap) as usize, phase.weight(tap)]);
            }
        }
    }
    positions.sort();
    assert!(positions.into_iter().eq(0..written), "each position has exactly one owner");
    products.sort();
    products
}

#[test]
fn phases_cover_each_product_and_each_output_once() {
    for case in 0..4 * 4 * 4 * 4 * 4 * 4usize {
        let digit = |place: u32| case / 4usize.pow(place) % 4;
        let (input, output, kernel) = (1 + 3 * digit(0), 1 + 2 * digit(1), 1 + digit(2));
        let (stride, dilation, padding) = (1 + digit(3), 1 + digit(4), 2 * digit(5));
        let axis = Axis { input, output, kernel, stride, dilation, padding };
        let forward: Vec<[usize; 3]> = (0..output * kernel)
            .filter_map(|at| {
                let (o, k) = (at / kernel, at % kernel);
                let i = (o * stride + k * dilation).checked_sub(padding)?;
                (i < input).then_some([o, i, k])
            })
            .collect();
        let mut backward: Vec<_> = forward.iter().map(|&[o, i, k]| [i, o, k]).collect();
        backward.sort();
        for (direction, expected, written) in
            [(Direction::Forward, forward, output), (Direction::Backward, backward, input)]
        {
            let phases = direction.phases(axis);
            let undilated: Vec<_> = phases.iter().flat_map(|phase| phase.undilated()).collect();
            assert_eq!(products(&phases, written), expected, "{axis:?}");
            assert_eq!(products(&undilated, written), expected, "{axis:?}");
        }
    }
}
