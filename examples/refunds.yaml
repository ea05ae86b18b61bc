tools:
  - name: refund
    task: "refund/{order}"
    writes: ["order/{order}"]
rules:
  - action: refund
    when: amount > 500
    approvals: 1
