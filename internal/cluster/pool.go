package cluster

// A Pool is what one PAUSE command holds: a database of a PgBouncer, or with no Database all of them.
type Pool struct {
	Address  string `json:"address"`
	Database string `json:"database,omitempty"`
}

func (p Pool) String() string {
	if p.Database == "" {
		return p.Address
	}
	return p.Address + "/" + p.Database
}
