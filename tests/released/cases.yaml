format: 1
cases:
  - name: the gradient survives where b squared overflows
    op: div
    dtype: [bfloat16, float32]
    inputs: {a: [0x3p83, -0], b: [0x1p84, 3]}
    grad: [1, 1]
    expect:
      out: [1.5, -0]
      vjp: {a: [0x1p-84, 1/3]}
  - name: an index past the end is refused
    op: scatter
    dtype: bfloat16
    params: {dim: 0, update: add}
    inputs: {tensor: [0, 0], indices: [2], value: [1]}
    raises: out of range
  - {name: a sweep, op: add, dtype: float16, generate: {inputs: hard, samples: 1000}}
