package bench

import (
	"context"
	"slices"
	"time"
)

const soakSteps = 10

func (o *ScaleOptions) runSoak(ctx context.Context, p *page) error {
	return o.withSite(ctx, "soak", patience+o.Soak, func(ctx context.Context, s *site) error {
		c, err := startLoaded(ctx, s, 1, false)
		if err != nil {
			return err
		}
		return c.withClients(ctx, o.Writers, func(clients []conn) error {
			return s.profile("writes", func() error { return c.soak(ctx, clients, o.Soak/soakSteps, p) })
		})
	})
}

func (c *cluster) soak(ctx context.Context, clients []conn, step time.Duration, p *page) error {
	p.textf("### Soak\n\n%d writers change %s nodes as fast as they can.", len(clients), count(c.Nodes))
	p.table("After", "Writes", "RSS", "Anonymous", "Database")
	var memory, database []float64
	for i := range soakSteps {
		writes, err := repeatFor(ctx, len(clients), step, c.writeApart(clients))
		if err != nil {
			return err
		}
		used, err := c.usage()
		if err != nil {
			return err
		}
		info, err := c.info(ctx)
		if err != nil {
			return err
		}
		memory, database = append(memory, used.Resident), append(database, float64(info.GetMembers()[0].GetDatabaseBytes()))
		cells := []string{(time.Duration(i+1) * step).String(), perSecond(writes.value), mebibytes(used.Resident), mebibytes(used.Anonymous), mebibytes(database[i])}
		c.logf("soak: after %s: %s, RSS %s, database %s", cells[0], cells[1], cells[2], cells[4])
		p.row(cells...)
	}
	if err := c.verify(ctx); err != nil {
		return err
	}
	p.targets()
	level(p, "Memory", memory)
	level(p, "The database", database)
	return nil
}

// level leaves out the first readings, while history fills up to its limit.
func level(p *page, what string, readings []float64) {
	n := len(readings)
	earlier, late := slices.Max(readings[n-6:n-3]), slices.Max(readings[n-3:])
	p.target(what+" is level: the highest of the last three readings is at most 10% above that of the three before",
		late <= 1.1*earlier, "%s after %s", mebibytes(late), mebibytes(earlier))
}
