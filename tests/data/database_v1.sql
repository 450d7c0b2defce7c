-- A tuning database of format version 1, which every later release must open whole. The times are made up.
PRAGMA application_id = 2002874992;
PRAGMA user_version = 1;
CREATE TABLE records (
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  pin TEXT NOT NULL,
  max_workspace INTEGER NOT NULL,
  kernel TEXT NOT NULL,
  effort TEXT NOT NULL CHECK (effort IN ('first', 'quick', 'full')),
  us REAL NOT NULL,
  stored_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ', 'now')),
  PRIMARY KEY (device, problem, pin, max_workspace, kernel)
) WITHOUT ROWID;
INSERT INTO records VALUES
  ('NVIDIA H100 80GB HBM3', 'conv f16 n=32 c=64 h=56 w=56 k=64 r=3 s=3 pad=1 epilogue=bias+relu', '', -1,
   'hopper:load=halo,tile=128x64x64,patch=8x16,warps=4x1x1,teams=2,cluster=1x1,stages=9,staging=2,resident=1,swizzle=1,split=1',
   'full', 1, '2026-01-01T00:00:00Z'),
  ('NVIDIA H100 80GB HBM3', 'gemm bf16 m=16 n=256 k=16384 layout=nt', 'mma', 1048576,
   'mma:tile=16x64x64,warps=1x4x1,stages=3,instruction=16x8x16,alignment=8,swizzle=1,split=8',
   'quick', 2, '2026-01-01T00:00:00Z'),
  ('NVIDIA H100 80GB HBM3', 'gemm f32 m=64 n=64 k=64', '', 0,
   'simt:tile=64x64x16,warps=2x2x1,stages=2,alignment=4,swizzle=1,split=1', 'first', 3, '2026-01-01T00:00:00Z'),
  ('NVIDIA H100 80GB HBM3', 'maxpool f16 n=1 c=8 w=9 s=3', '', -1,
   'direct:alignment=8,sharers=4', 'quick', 4, '2026-01-01T00:00:00Z');
