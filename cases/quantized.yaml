# Quantisers. The MX scales follow section 6.3 of OCP's Microscaling Formats specification, version 1.0.
format: 1
cases:
  - name: each row of either matrix has its scale
    op: scaled_matmul
    dtype: [e4m3, e5m2]
    params: {to: float32}
    inputs: {a: [[1, 2], [448, -3]], b: [[4, 0.5], [-1, 1]], scale_a: [[2], [0.5]], scale_b: [[1], [3]]}
    expect: {out: [[10, 6], [895.25, -676.5]]}

  - name: the largest magnitude becomes 127, and a row of zeros stays zero
    op: quantize_int8
    dtype: [bfloat16, float32]
    inputs: {x: [[-254, 100, 3.5, 0.5], [0, 0, 0, 0]]}
    expect: {out: {values: [[-127, 50, 2, 0], [0, 0, 0, 0]], scale: [[2], [0]]}}

  - name: a power of two has its own scale, and just under it the largest saturates  # 448 is 1.75 * 2^8
    op: quantize_mxfp8
    dtype: [bfloat16, float32]
    params: {block: 4}
    inputs: {x: [1, -0.5, 0.265625, 0.296875, 0x1.fep-1, -0.5, 0x1p-18, 0x1p-19, 0, 0, 0, 0]}
    expect:
      out: {values: [256, -128, 64, 80, 448, -256, 0x1p-9, 0, 0, 0, 0, 0], scales: [0x1p-8, 0x1p-9, 0x1p-127]}

  - name: rceil takes the least scale under which nothing saturates
    op: quantize_mxfp8
    dtype: [bfloat16, float32]
    params: {block: 2, rule: rceil}
    inputs: {x: [448, 1, 450, 1]}
    expect: {out: {values: [448, 1, 224, 0.5], scales: [1, 2]}}

  - name: each tie goes to the even neighbour, and 7 saturates  # the values are 0, 0.5, 1, 1.5, 2, 3, 4 and 6
    op: quantize_mxfp4
    dtype: [bfloat16, float32]
    params: {block: 8}
    inputs: {x: [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, -5, 7]}
    expect: {out: {values: [0, 1, 1, 2, 2, 4, -4, 6], scales: [1]}}

  - name: the values are over the rounded scale  # 10 / 6 rounds to 1.625, and 4.125 / 1.625 is above 2.5
    op: quantize_nvfp4
    dtype: [bfloat16, float32]
    params: {block: 4}
    inputs: {x: [10, 4.125, -1, 0.25, 0, 0, 0, 0]}
    expect: {out: {values: [6, 3, -0.5, 0, 0, 0, 0, 0], scales: [1.625, 0x1p-6]}}
