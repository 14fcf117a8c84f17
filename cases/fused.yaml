# The bundled references. The long numbers are from each formula in plain mpmath.
format: 1
cases:
  - name: a row and its gradients
    op: rms_norm
    dtype: [bfloat16, float32]
    inputs: {x: [1, -2, 4], weight: [1, 0.5, 2]}
    grad: [1, 2, -1]
    expect:
      out: [0.377964446011767762, -0.377964446011767762, 3.023715568094142096]
      vjp:
        x: [0.5399491854475625977, 0.05399496714017809051, -0.107989934280356181]
        weight: [0.377964446011767762, -1.511857784047071048, -1.511857784047071048]

  - name: eps is under the root, and the offset on the weight  # 3 / sqrt(9 + 16) * (1 + 0.25)
    op: rms_norm
    dtype: [bfloat16, float32]
    params: {eps: 16, offset: 1}
    inputs: {x: [[3, -3], [0, 0]], weight: [0.25, 0]}
    expect: {out: [[0.75, -0.6], [0, 0]]}

  - name: the variance divides by n
    op: layer_norm
    dtype: [bfloat16, float32]
    inputs: {x: [1, -2, 4], weight: [1, 0.5, 2], bias: [0, 1, -1]}
    grad: [1, 2, -1]
    expect:
      out: [0, 0.3876280746139306682, 1.449487701544277327]
      vjp:
        x: [0.4082479502573795545, -0.2041229545105151641, -0.2041249957468643904]
        bias: [1, 2, -1]

  - name: the gate comes first
    op: swiglu
    dtype: [bfloat16, float32]
    inputs: {gate: [-3, 0.5, 4], up: [2, -1, 0.5]}
    grad: 1
    expect:
      out: [-0.2845552390654006853, -0.3112296656009272823, 1.964027580075816884]
      vjp:
        gate: [-0.1762082120303392341, -0.7399611873026518092, 0.5263323074455364538]

  - name: by tanh
    op: geglu
    dtype: [bfloat16, float32]
    inputs: {gate: [-3, 0.5, 4], up: [2, -1, 0.5]}
    expect: {out: [-0.007274784163546037676, -0.345714009825143922, 1.999964877025903814]}

  - name: by erf
    op: geglu
    dtype: [bfloat16, float32]
    params: {approximate: none}
    inputs: {gate: [-3, 0.5, 4], up: [2, -1, 0.5]}
    expect: {out: [-0.00809938818978056716, -0.3457312306370065518, 1.99993665751633376]}

  - name: large logits and a mask
    op: log_softmax
    dtype: [bfloat16, float32]
    inputs: {x: [200, 201, -inf]}
    expect: {out: [-1.313261687518222834, -0.313261687518222834, -inf]}

  - name: large logits, and a row that is all masked
    op: logsumexp
    dtype: [bfloat16, float32]
    inputs: {x: [[200, 201], [-inf, -inf]]}
    expect: {out: [201.3132616875182228, -inf]}

  - name: the mean is over the rows that count
    op: cross_entropy
    dtype: [bfloat16, float32]
    inputs: {logits: [[1, 2], [5, 0], [-1, 3]], labels: [1, -100, 0]}
    grad: 1
    expect:
      out: 2.165705807718016287
      vjp:
        logits:
          - [0.1344707106849975604, -0.1344707106849975604]
          - [0, 0]
          - [-0.491006895018954221, 0.491006895018954221]

  - name: a loss for each row
    op: cross_entropy
    dtype: [bfloat16, float32]
    params: {reduction: none}
    inputs: {logits: [[1, 2], [5, 0], [-1, 3]], labels: [1, -100, 0]}
    expect: {out: [0.313261687518222834, 0, 4.01814992791780974]}

  - name: the first query sees one key
    op: attention
    dtype: [bfloat16, float32]
    inputs: {q: [[[[1, 0], [1, 2]]]], k: [[[[1, 1], [2, -1]]]], v: [[[[1, 2], [3, -4]]]]}
    expect: {out: [[[[1, 2], [1.214083602930340837, 1.35774919120897749]]]]}

  - name: neighbouring heads share keys and values  # with keys of zero, each gives the mean of its values
    op: attention
    dtype: [bfloat16, float32]
    params: {causal: false}
    inputs:
      q: [[[[1], [2]], [[3], [4]], [[5], [6]], [[7], [8]]]]
      k: [[[[0], [0]], [[0], [0]]]]
      v: [[[[1], [3]], [[10], [30]]]]
    expect: {out: [[[[2], [2]], [[2], [2]], [[20], [20]], [[20], [20]]]]}

  - name: a pair has one element from each half  # (1 + 3i) i and (2 + 4i) (0.5 + 0.25i)
    op: rope
    dtype: [bfloat16, float32]
    inputs: {x: [[1, 2, 3, 4]], cos: [[0, 0.5]], sin: [[1, 0.25]]}
    expect: {out: [[-3, 0, 1, 2.5]]}

  - name: interleaved pairs  # (1 + 2i) i and (3 + 4i) (0.5 + 0.25i)
    op: rope
    dtype: [bfloat16, float32]
    params: {interleaved: true}
    inputs: {x: [[1, 2, 3, 4]], cos: [[0, 0.5]], sin: [[1, 0.25]]}
    expect: {out: [[-2, 1, 0.5, 2.75]]}

  - name: small terms are not lost beside a large total
    op: cumsum
    dtype: [bfloat16, float32]
    inputs: {x: [256, 1, 1, -256]}
    grad: [1, 2, 3, 4]
    expect:
      out: [256, 257, 258, 2]
      vjp:
        x: [10, 9, 7, 4]

  - name: the third step, and a gradient as small as eps
    op: adamw
    dtype: [bfloat16, float32]
    params: {step: 3, lr: 0.125}
    inputs: {param: [1, -2], grad: [0.5, 0x1p-26], exp_avg: [0.25, 0], exp_avg_sq: [1, 0]}
    expect:
      out:
        param: [0.9918032802082920758, -2.034437965805644273]
        exp_avg: [0.275, 1.490116119384765625e-9]
        exp_avg_sq: [0.99925, 2.220446049250313081e-19]
