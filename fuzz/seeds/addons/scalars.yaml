---
# note
a:
- b: "c\n\"d
    e"
  'f g': 'h''i'
  j: |-
    k

      l
- - [m, 'n']
  - {}
o: p
  q # r
s: >
  t
