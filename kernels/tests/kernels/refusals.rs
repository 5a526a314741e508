//! Safe calls that could only go on by reading outside their operands.

use anydnn_kernels::map::{Function, Map, MapAxis};
use anydnn_kernels::{Cpu, Resources, Scratch, SliceMut};

#[test]
#[should_panic(expected = "inputs.len()")]
fn a_map_needs_an_input() {
    let map = Map::new(Function::Abs, vec![MapAxis { count: 16384, strides: [1; 3] }]).unwrap();
    let resources = &mut Resources::alone(Scratch::default());
    map.run(Cpu::available().next().unwrap(), &[], SliceMut::F32(&mut vec![0.0; 16384]), resources);
}
